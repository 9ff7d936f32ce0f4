"""When a probe's answer is reliable enough to show or to accept. Each ChatFormat has a rule."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ProbeRule:
    """An uncertainty is 1 minus the mean probability of the answer's tokens."""

    max_preview_uncertainty: float
    # For early exit: of a new answer, then of each further probe that repeats it.
    max_exit_uncertainties: tuple[float, ...]
    # The model must also go on to write its end-of-reasoning marker after the answer.
    requires_closed_reasoning: bool
    # The `model_type`s whose recorded replies the rule was replayed on.
    verified_model_types: tuple[str, ...] = ()
    max_time_share: float = 0.03  # of the decoding time, for probes
    # Words with which the model reconsiders, where its answer is probed.
    triggers: tuple[str, ...] = ("Wait", "wait", "等等", "等一下")

    def is_trigger(self, token_text: str) -> bool:
        return token_text.strip() in self.triggers


R1_PROBE_RULE = ProbeRule(0.002, (0.001, 0.003, 0.009, 0.027, 0.05), False, ("qwen2",))
QWEN3_PROBE_RULE = ProbeRule(0.005, (0.005,), True, ("qwen3", "qwen3_moe"), max_time_share=0.04)
UNVERIFIED_PROBE_RULE = ProbeRule(0.0001, (0.0001,), True)
