"""What deteval has to say about an input: the notes on a result, and the diagnosis of misread files."""
