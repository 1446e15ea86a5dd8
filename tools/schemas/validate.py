"""Reads {"schema", "texts"} objects, one on each line, and fails if a text does not fit its schema."""

import json
import sys
from collections.abc import Iterator
from fractions import Fraction

from jsonschema import Draft202012Validator, ValidationError, validators


def multiple_of(
    _validator: object, step: float, value: object, _schema: object
) -> Iterator[ValidationError]:
    """Divides decimals. The library divides doubles, by which 0.07 is no multiple of 0.01."""
    if type(value) in (int, float) and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value} is not a multiple of {step}")


def main() -> int:
    failures = 0
    for line in sys.stdin.buffer:
        case = json.loads(line)
        dialect = validators.validator_for(case["schema"], default=Draft202012Validator)
        exact = validators.extend(dialect, {"multipleOf": multiple_of})
        validator = exact(case["schema"], format_checker=dialect.FORMAT_CHECKER)
        for text in case["texts"]:
            for error in validator.iter_errors(json.loads(text)):
                failures += 1
                print(f"{error.json_path}: {error.message}\n  in {text!r}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
