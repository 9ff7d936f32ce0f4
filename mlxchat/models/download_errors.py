"""Formats a failed download's exception as a cause and a remedy."""

import errno

import httpx2
from huggingface_hub import errors

from mlxchat.core.errors import UserError
from mlxchat.models import hub_cache
from mlxchat.models.validation import IncompleteModelError

_BLOCKED_NETWORK_HINT = (
    "A firewall or proxy may block it: set HF_ENDPOINT to a mirror or HTTPS_PROXY to a proxy, "
    "or use another network"
)


def format_download_error(error: BaseException, repo: str) -> str:
    cache_directory = hub_cache.get_hub_cache_directory()
    match error:
        case UserError():
            return str(error)
        case errors.LocalEntryNotFoundError(__cause__=BaseException() as cause):
            return format_download_error(cause, repo)
        case errors.GatedRepoError():
            return f"{repo} is gated. Accept its terms on the Hub, and set HF_TOKEN."
        case errors.RepositoryNotFoundError():
            return f"There is no model {repo} on the Hub. Check the name; if private, set HF_TOKEN."
        case errors.OfflineModeIsEnabled():
            detail = "HF_HUB_OFFLINE is set. Unset it"
        case errors.HfHubHTTPError(response=response):
            status = f"{response.status_code} {response.reason_phrase}"
            detail = f"{response.url.host} answered {status}. {_get_status_hint(response)}"
        case httpx2.TransportError():
            detail = (
                f"the connection to the Hub failed ({error or type(error).__name__}). "
                "Check the network, any proxy and HF_ENDPOINT"
            )
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            detail = f"the disk that holds {cache_directory} is full. Free some space"
        case OSError(strerror=str(cause)):
            detail = f"{cache_directory} cannot be written ({cause}). Set HF_HUB_CACHE"
        case _:
            first_line = str(error).partition("\n")[0][:300]
            detail = f"{type(error).__name__}: {first_line}. Check HF_ENDPOINT and any proxy"
    return f"{_format_download_state(repo)}: {detail}, then try again."


def _get_status_hint(response: httpx2.Response) -> str:
    if response.status_code not in (401, 403, 451):
        return "Wait a few minutes"
    if "authorization" not in response.request.headers:
        return _BLOCKED_NETWORK_HINT
    return (
        "It may have refused your Hugging Face token, which a public model does not need: "
        "unset HF_TOKEN and run 'hf auth logout', or set HF_ENDPOINT to a mirror"
    )


def _format_download_state(repo: str) -> str:
    try:
        if hub_cache.get_repo_directory(repo).exists():
            hub_cache.get_complete_snapshot(repo)
    except IncompleteModelError as error:
        return f"{repo} is incomplete ({error.cause}) and cannot be finished"
    return f"Cannot download {repo}"
