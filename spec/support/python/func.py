"""Describes the call as the FDK sees it, or fails if the body says so."""
import json
import uuid

from fdk import response

PROCESS = uuid.uuid4().hex


def handler(ctx, data):
    body = data.getvalue().decode()
    if body == "raise":
        raise ValueError("asked to fail")
    seen = {
        "body": body,
        "call_id": ctx.CallID(),
        "fn_id": ctx.FnID(),
        "greeting": ctx.Config().get("GREETING"),
        "method": ctx.Method(),
        "url": ctx.RequestURL(),
        "colour": ctx.HTTPHeaders().get("x-colour"),
        "process": PROCESS,
    }
    headers = {"Content-Type": "application/json", "X-Served-By": "python"}
    return response.Response(ctx, response_data=json.dumps(seen), headers=headers, status_code=201)
