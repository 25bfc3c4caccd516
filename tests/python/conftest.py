import os

# The runtime fills uninitialised memory with a pattern, so that a kernel that reads it gives a wrong result.
os.environ["KILN_POISON"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
