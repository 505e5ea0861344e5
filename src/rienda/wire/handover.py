"""What changes in a request when another model, or Rienda itself, stands in for the one that it was written for."""

from rienda.core.call import Target
from rienda.core.request import Request

_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


def fitted_to(request: Request, target: Target) -> Request:
    """A copy whose output limit this model accepts: no higher than its own, and under the name that it knows."""
    fitted, most = request.copy(), target.max_output
    fields = fitted.fields
    if most and request.thinking_budget < most < (request.max_output or 0):
        fields |= {name: min(fields[name], most) for name in _LIMIT_FIELDS if fields.get(name)}
        fitted.max_output = most
    if request.wire.name == "chat" and target.limit_field != "max_tokens" and fields.pop("max_tokens", None):
        fields[target.limit_field] = fitted.max_output
    return fitted


def previous_response(request: Request) -> str:
    return request.fields.get("previous_response_id") or ""


def follow_response(request: Request, response_id: str) -> None:
    """Make the request continue another response, or none."""
    request.previous_id = request.fields["previous_response_id"] = response_id
    if not response_id:
        del request.fields["previous_response_id"]
