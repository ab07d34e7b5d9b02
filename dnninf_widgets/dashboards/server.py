"""Voila, set up so that publishing a notebook is safe.

Each visitor gets a kernel of their own, which ends with their page. Nothing is served without the token, and no file
beside the notebook is served even with it.
"""

from __future__ import annotations

import asyncio
import hmac
import logging
import os
import secrets
import threading
import time
import webbrowser
from pathlib import Path
from typing import Any

import tornado.ioloop
import tornado.web
import zmq
from jupyter_server.services.kernels.kernelmanager import AsyncMappingKernelManager
from tornado.httputil import HTTPServerRequest
from tornado.routing import Matcher, Rule
from traitlets.config import Config
from voila.app import Voila
from voila.tornado.handler import TornadoVoilaHandler

GRACE_SECONDS = 15
"""How long a kernel outlives a page that vanished without saying goodbye. A short loss of network fits in it."""

# The built-in page has no formulas, but any control's label would make it fetch a quarter of a megabyte of MathJax.
_NO_MATHJAX = "data:text/javascript,MathJax={Hub:{Config(){},Configured(){},Queue(){},Register:{StartupHook(){}}}}//"
_NOISE = ("is not trusted", "websocket_ping_timeout")  # warnings at every visit, about nothing that a user can change
_UNCLAIMED_SECONDS = 600  # for a kernel whose page never finished loading


def _cookie_name(request: HTTPServerRequest) -> str:
    """Cookies ignore ports, so each server on a host needs a name of its own."""
    return "dnninf-" + "".join(letter if letter.isalnum() else "-" for letter in request.host)


class _LacksToken(Matcher):
    """Matches every request that has the token neither in its address nor in its cookie."""

    def __init__(self, token: str) -> None:
        self._token = token.encode()

    def match(self, request: HTTPServerRequest) -> dict[str, Any] | None:
        offered = list(request.query_arguments.get("token", ()))
        if cookie := request.cookies.get(_cookie_name(request)):
            offered.append(cookie.value.encode())
        return None if any(hmac.compare_digest(each, self._token) for each in offered) else {}


class _Refusal(tornado.web.RequestHandler):
    def prepare(self) -> None:
        self.set_status(403)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.finish("This dashboard needs its token. Open the whole link that you were given, with its ?token= part.")


class _Page(TornadoVoilaHandler):
    @tornado.web.authenticated
    async def get(self, path: str | None = None) -> None:
        if path:
            raise tornado.web.HTTPError(404)
        if len(self.kernel_manager) >= self.settings["max_kernels"]:
            self.set_status(503)
            self.set_header("Content-Type", "text/plain; charset=utf-8")
            self.finish("This dashboard is full. Try again when someone has left.")
            return
        self.set_cookie(_cookie_name(self.request), self.identity_provider.token, httponly=True, samesite="Lax")
        self.set_header("Referrer-Policy", "no-referrer")
        # Reading this sets the cookie without which the page's request to end its kernel is refused.
        _ = self.xsrf_token
        await super().get(path)


class _PageKernels(AsyncMappingKernelManager):
    """Ends a kernel once its page is gone. Jupyter's own culling spares one that still sends progress."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._left_at: dict[str, float] = {}

    def notify_disconnect(self, kernel_id: str) -> None:
        super().notify_disconnect(kernel_id)
        self._left_at[kernel_id] = left_at = time.monotonic()
        tornado.ioloop.IOLoop.current().spawn_callback(self._end_if_abandoned, kernel_id, left_at)

    async def _end_if_abandoned(self, kernel_id: str, left_at: float) -> None:
        await asyncio.sleep(GRACE_SECONDS)
        if self._left_at.get(kernel_id) == left_at:
            del self._left_at[kernel_id]
            if kernel_id in self and not self._kernel_connections.get(kernel_id):
                await self.shutdown_kernel(kernel_id, now=True)


class _Server(Voila):
    def init_settings(self) -> dict[str, Any]:
        return super().init_settings() | {"compress_response": True}

    def init_handlers(self) -> list[Any]:
        handlers = [
            (pattern, _Page if handler is TornadoVoilaHandler else handler, *rest)
            for pattern, handler, *rest in super().init_handlers()
            if "/voila/files/" not in pattern
        ]
        return [Rule(_LacksToken(self.token), _Refusal), *handlers]

    def launch_browser(self) -> None:
        """Voila calls this once it listens, which is when the port is known."""
        url = f"{self.display_url.partition('?')[0]}?token={self.token}"
        print(f"The dashboard is at {url}\nPress Ctrl-C to stop it.", flush=True)
        if self.tornado_settings["open_browser"]:
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()


def serve(notebook: Path, *, host: str, port: int, open_browser: bool, max_visitors: int, built_in: bool) -> None:
    """Serve one notebook until interrupted.

    The built-in one is run ahead of each visit. A user's own is not: it may read the time, or files that change.
    """
    search_path = [str(Path(__file__).parent / "jupyter"), os.environ.get("JUPYTER_PATH")]
    os.environ["JUPYTER_PATH"] = os.pathsep.join(filter(None, search_path))

    config = Config()
    config.Voila.update(
        notebook_path=str(notebook.resolve()),
        ip=host,
        port=port,
        token=secrets.token_hex(24),
        log_level="WARN",
        config_file_paths=[],
        tornado_settings={
            "max_kernels": max_visitors + built_in,
            "open_browser": open_browser,
        },
    )
    config.VoilaConfiguration.update(
        template="dnninf",
        allow_template_override="NO",
        allow_theme_override="NO",
        file_allowlist=[],
        multi_kernel_manager_class=_PageKernels,
        preheat_kernel=built_in,
    )
    config.MappingKernelManager.update(
        cull_idle_timeout=_UNCLAIMED_SECONDS, cull_interval=60, buffer_offline_messages=False
    )
    config.KernelRestarter.restart_limit = 0  # a restarted kernel has no widgets, and its page would just hang
    if zmq.has("curve"):  # else other accounts on this machine could listen to the kernels
        config.MappingKernelManager.transport_encryption = "auto"
    if built_in:
        # Visitors share the cores. Threads that spin while they wait would slow all of them down.
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        config.VoilaConfiguration.extension_denylist = ["jupyterlab-plotly", "jupyterlab_pygments"]
        config.Voila.tornado_settings["mathjax_url"] = _NO_MATHJAX
    server = _Server(config=config)
    server.initialize([])
    for log in (server.log, logging.getLogger("tornado.general")):
        log.addFilter(lambda record: not any(words in str(record.msg) for words in _NOISE))
    server.start()
