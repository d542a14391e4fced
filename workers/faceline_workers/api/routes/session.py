"""Browser sessions. AuthenticationMiddleware has verified the key or the link token."""

from fastapi import APIRouter, Request, Response

from faceline_workers.api.credentials import SESSION_PATH, Credentials, TokenType

router = APIRouter(include_in_schema=False)


@router.post(SESSION_PATH)
async def sign_in(request: Request, response: Response) -> dict[str, str]:
    credentials: Credentials = request.app.state.credentials
    session = credentials.create_token(TokenType.SESSION, request.state.key.id)
    secure = request.headers.get("Origin", "").startswith("https:")  # True also behind a proxy that ends TLS.
    response.set_cookie(
        credentials.cookie_name,
        session,
        TokenType.SESSION.value,
        httponly=True,
        samesite="strict",
        secure=secure,
    )
    return {"proof": credentials.create_csrf_token(session)}


@router.delete(SESSION_PATH, status_code=204)
async def sign_out(request: Request, response: Response) -> None:
    await request.app.state.sessions.revoke_session(request)
    response.delete_cookie(request.app.state.credentials.cookie_name)
