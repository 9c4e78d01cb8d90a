"""What every service needs: serving, identity, errors, the database, events and telemetry."""

import os

# gRPC reads this when it is first imported. Its fork handlers crash children that only exec.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
