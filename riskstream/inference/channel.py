"""The gRPC connection to Triton."""

from tritonclient.grpc.aio import InferenceServerClient


def new_client(address: str) -> InferenceServerClient:
    options = [
        ("grpc.max_send_message_length", -1),
        ("grpc.max_receive_message_length", -1),
        ("grpc.initial_reconnect_backoff_ms", 200),
        ("grpc.max_reconnect_backoff_ms", 1000),
        ("grpc.enable_http_proxy", 0),
    ]
    return InferenceServerClient(address, channel_args=options)
