from tests.support.fixtures import endless_reply_model, short_reply_model  # noqa: F401
