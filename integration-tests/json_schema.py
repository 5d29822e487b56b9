"""Usage: json_schema.py SCHEMA TOPOLOGY... Exits 1 if a topology does not fit the schema."""

import json
import sys
import tomllib
from pathlib import Path

from jsonschema import Draft7Validator

schema = json.loads(Path(sys.argv[1]).read_text())
Draft7Validator.check_schema(schema)
for path in sys.argv[2:]:
    for error in Draft7Validator(schema).iter_errors(tomllib.loads(Path(path).read_text())):
        sys.exit(f"{path}: {error.json_path}: {error.message}")
