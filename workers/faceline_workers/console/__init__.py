"""The web console: static files that call the HTTP API."""

import base64
import hashlib
import re
from pathlib import Path

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import HTMLResponse

POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; font-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
MEDIA_TYPES = {
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
    ".txt": "text/plain",
    ".woff2": "font/woff2",
}
_DIRECTORY = Path(__file__).parent
_ASSETS = {
    path.relative_to(_DIRECTORY / "static").as_posix(): path.read_bytes()
    for path in sorted((_DIRECTORY / "static").rglob("*"))
    if path.suffix in MEDIA_TYPES
}
_VERSION = hashlib.sha256(repr(_ASSETS).encode()).hexdigest()[:16] + "/"
"""A directory in the assets' URLs. It changes with any asset, so browsers may keep them."""
router = APIRouter(include_in_schema=False)


@router.get("/")
def get_index() -> HTMLResponse:
    """List every module, so that the browser fetches them together and not one import level at a time."""
    links = (f'<link rel="modulepreload" href="/static/{name}">' for name in _ASSETS if name.endswith(".js"))
    page = (_DIRECTORY / "index.html").read_text(encoding="utf-8")
    page = page.replace("<!-- modules -->", "\n".join(links))
    return HTMLResponse(page.replace('"/static/', f'"/static/{_VERSION}'))


@router.get("/static/{name:path}")
async def get_asset(name: str) -> Response:
    if (content := _ASSETS.get(name.removeprefix(_VERSION))) is None:
        raise HTTPException(404)
    headers = {"Cache-Control": "private, max-age=31536000, immutable"} if name.startswith(_VERSION) else {}
    return Response(content, headers=headers, media_type=MEDIA_TYPES[Path(name).suffix])


def render_sign_in_page() -> Response:
    """Assets need a session, so this page has an inline style and script, which the policy allows by hash."""
    page, policy = (_DIRECTORY / "sign-in.html").read_text(encoding="utf-8"), POLICY
    for tag, content in re.findall(r"<(script|style)>(.*?)</\1>", page, re.DOTALL):
        digest = base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()
        policy = policy.replace(f"{tag}-src 'self'", f"{tag}-src 'sha256-{digest}'")
    return HTMLResponse(page, 401, {"Content-Security-Policy": policy})
