"""CSV and TSV files, as mongoexport and spreadsheets write them."""
