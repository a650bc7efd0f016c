#!/bin/sh
# What `make demo` runs. Its argument is the folder that holds the aggpipe command.
set -eu
PATH=$(cd "$1" && pwd):$PATH
cd "$(dirname "$0")"

show() {
  printf '\n$ %s\n' "$*"
  "$@"
}

echo "A sales report from 300 sales in a JSON Lines file, in docs/examples."
show head -n 1 sales.jsonl
show cat sales_report.json
show aggpipe run sales.jsonl sales_report.json --format table

cat <<END

To try more, enter this environment:

  . $1/activate && cd docs/examples

  aggpipe explain --analyze sales.jsonl sales_report.json
  aggpipe run sales.jsonl 'db.sales.aggregate([{\$sortByCount: "\$status"}])'
  python word_count.py

The examples of the manual run there too. Start with docs/files.md or docs/in-memory.md.
END
