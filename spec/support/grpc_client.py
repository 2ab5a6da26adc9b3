"""Asks the runner at argv[1] with gRPC's own library, and prints what it answered, as JSON."""
import json
import os
import sys

import grpc
from google.protobuf import struct_pb2

channel = grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)])


def ask(method, *requests):
    """Sends the requests and half-closes. Returns the status, its message, and the responses in hex."""
    call = channel.stream_stream("/RunnerProtocol/" + method)(iter(requests), timeout=30)
    try:
        return [0, "", [response.hex() for response in call]]
    except grpc.RpcError as error:
        return [error.code().value[0], error.details(), []]


struct = struct_pb2.Struct()
struct.update({"n": 3, "half": 0.5, "text": "é", "list": [False, None, [], {"a": {}}]})
try_call, data = (bytes.fromhex(text) for text in sys.argv[2:4])
print(json.dumps({
    "status": ask("Status2", struct.SerializeToString()),
    "call": ask("Engage", try_call, data),
    "no_eof": ask("Engage", try_call),
    "nothing": ask("Engage"),
    "too_large": ask("Engage", bytes(4 * 1024 * 1024 + 1)),
}), flush=True)
os._exit(0)  # at a normal exit, a call's finalizer can wait for ever on a lock that a stopped thread holds
