"""Stands between an operator and the API server, on loopback, and misbehaves as a file tells it to.

Takes the port, the sandbox's pki folder and that file: {"token": ..., "status": ..., "watch": "silent" or "gone"}.
Each injected fault is a line on stdout.
"""

import asyncio
import json
import ssl
import sys
from pathlib import Path

import aiohttp
from aiohttp import web

from sandbox.kubernetes.layout import HUB_ADDRESS

port, pki, orders = int(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3])
trust = ssl.create_default_context(cafile=pki / "ca.crt")
trust.load_cert_chain(pki / "admin.crt", pki / "admin.key")


def wanted(name):
    return json.loads(orders.read_text()).get(name)


def refusal(code):
    print(code, flush=True)
    return {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "message": "injected"}


async def forward(request):
    authorized = request.headers.get("Authorization", "").split()[1:] == [wanted("token")]
    if code := wanted("status") or (None if authorized else 401):
        return web.json_response(refusal(code), status=code, headers={"Retry-After": "1"})
    headers = {name: request.headers[name] for name in ("Accept", "Content-Type") if name in request.headers}
    url = f"https://{HUB_ADDRESS}{request.raw_path}"
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as session,
        session.request(request.method, url, headers=headers, data=await request.read() or None, ssl=trust) as answer,
    ):
        if "watch" not in request.query:
            return web.Response(body=await answer.read(), status=answer.status, content_type="application/json")
        stream = web.StreamResponse(status=answer.status, headers={"Content-Type": "application/json"})
        await stream.prepare(request)
        while not answer.content.at_eof() and not wanted("status"):
            if wanted("watch") == "gone":
                await stream.write(json.dumps({"type": "ERROR", "object": refusal(410)}).encode() + b"\n")
                break
            if wanted("watch") == "silent":
                await asyncio.sleep(0.2)
                continue
            try:
                await stream.write(await asyncio.wait_for(answer.content.readany(), 0.2))
            except TimeoutError:
                continue
        return stream


app = web.Application()
app.router.add_route("*", "/{path:.*}", forward)
web.run_app(app, host="127.0.0.1", port=port, print=None, handler_cancellation=True)
