"""Text search as MongoDB's text indexes (version 3) do it: words, stems, phrases and scores."""
