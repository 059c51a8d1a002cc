"""Runs each line of input, a JSON string of Python, and answers with the value of `result`."""

import json
import sys

scope = {}
for line in sys.stdin:
    exec(json.loads(line), scope)
    print(json.dumps(scope.pop("result", None)), flush=True)
