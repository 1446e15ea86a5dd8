"""Reads {"schema", "texts"} objects, one on each line, and fails if a text does not fit its schema."""

import json
import sys

from jsonschema import Draft202012Validator, validators


def main() -> int:
    failures = 0
    for line in sys.stdin.buffer:
        case = json.loads(line)
        dialect = validators.validator_for(case["schema"], default=Draft202012Validator)
        validator = dialect(case["schema"], format_checker=dialect.FORMAT_CHECKER)
        for text in case["texts"]:
            for error in validator.iter_errors(json.loads(text)):
                failures += 1
                print(f"{error.json_path}: {error.message}\n  in {text!r}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
