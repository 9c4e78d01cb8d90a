"""Asks a running process whether it is ready."""

import http.client


def serving(address: str) -> bool:
    """Whether the gRPC server at `address` reports itself healthy."""
    import grpc
    from grpc_health.v1 import health_pb2, health_pb2_grpc

    # A connection of its own, or it would wait out the backoff of an earlier refusal.
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(address, options) as channel:
        try:
            reply = health_pb2_grpc.HealthStub(channel).Check(
                health_pb2.HealthCheckRequest(), timeout=5
            )
        except grpc.RpcError:
            return False
    return bool(reply.status == health_pb2.HealthCheckResponse.SERVING)


def answers_http(address: str) -> bool:
    connection = http.client.HTTPConnection(address, timeout=5)
    try:
        connection.request("GET", "/healthz")
        return connection.getresponse().status < 500
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()
