"""Speculative decoding: proposers, and the cost model that sizes their drafts."""
