"""SOURCE OUTPUT: Python Filedge's compactor through its library, since its command refuses URIs."""

import json
import sys

from filedge.compactor import compact

print(json.dumps(compact(sys.argv[1], sys.argv[2], compress=True)))
