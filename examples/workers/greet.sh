#!/bin/sh
# A worker that greets the name in the path. jq reads and writes the JSON, so any name is safe.
while read -r asked; do
    printf '%s\n' "$asked" | jq --compact-output '{data: {greeting: "Hello, \(.request.params.name)"}}'
done
