"""Files, arrays, threads, limits and imports: nothing here knows about detection."""
