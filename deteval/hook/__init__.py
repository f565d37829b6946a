"""The training-loop hook: `Evaluator` takes batches, keeps a match table, and gives a `Result`."""
