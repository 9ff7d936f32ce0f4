"""Detects math questions with a short answer, in English and Chinese."""

import re

_MAX_QUESTION_LENGTH = 5000


def _compile_terms(english_pattern: str, other_pattern: str) -> re.Pattern[str]:
    # ASCII word boundaries also separate English words from adjacent Chinese text.
    return re.compile(
        rf"\b(?:{english_pattern})\b|{other_pattern}", re.IGNORECASE | re.ASCII | re.MULTILINE
    )


_DIAGRAM_SOURCE = re.compile(r"\[asy\].*?(?:\[/asy\]|\Z)", re.DOTALL)
_CODE = _compile_terms(
    r"python|javascript|typescript|java|rust|golang|swift|kotlin|php|perl|sql|bash|shell|regex"
    r"|html|css|json|numpy|pandas|matlab|excel|latex|script|source code|(?:this|my) code|compiler?"
    r"|implement|debug|refactor|traceback|api|git|docker|linux|leetcode|complexity|algorithm",
    r"```|\[file name\]|c\+\+|^\s*(?:def|import|#include|const|var|fn) |\w\);|==|\+="
    r"|代码|编程|脚本|报错|算法|复杂度",
)
# Tasks whose result is text, even when the subject is math.
_OPEN_ENDED = _compile_terms(
    r"prove|proof|show that|derive|why|summari[sz]e|translate|essay|poem|story|joke|e-?mail"
    r"|recommend|suggest|advice|should i|teach|tell me about|history|pros and cons|intuition"
    r"|how (?:do|does|can|should)|^how to|(?:write|draft|create|generate|give) (?:me|an?|some)"
    r"|(?:explain|describe)(?! (?:your|each|the steps|step))",
    r"证明|求证|推导|为什么|解释|介绍|什么是|翻译|总结|写一|建议|推荐|如何|怎么|区别|制定",
)
_VALUE_REQUEST = _compile_terms(
    r"find|compute|calculate|evaluate|solve|simplify|determine|express|convert|factor|expand"
    r"|integrate|differentiate|rationalize|(?:re)?write|add|subtract|multiply|divide|enter"
    r"|what|which|who|when|how (?:many|much|long|far|old|fast|tall|high)",
    r"=\s*[?？]|^[-+*/^×÷().\d\s]+[=?？]?\Z"
    r"|多少|几|(?<![要需请追])求|计算|算一?下|解方程|解不等式|化简|等于|多[大长远高久]|[（(]\s*[)）]|__",
)
_MATH_NOTATION = re.compile(
    r"\$[^$\s](?:[^$]*[^$\s])?\$(?!\d)|\$\$|\\[(\[]|\\(?:frac|sqrt|sum|int|pi)\b|[√∫∑π≤≥²³]"
    r"|[\d)]\s*[+*×÷^=]\s*[-\d(]|\d [-/] \d|\b\d*[a-z]\s*[+^=<>]\s*-?\d|\d!|\d% of",
    re.ASCII,
)
_MATH_TERM = _compile_terms(
    r"(?:integer|divisor|equation|polynomial|triangle|rectangle|polygon|hexagon|remainder"
    r"|factorial|derivative|integral|eigenvalue|logarithm|coefficient|(?:square|cube) root"
    r"|prime (?:number|factor))s?|probability|divisible|perimeter|gcd|lcm|sqrt|modulo|squared"
    r"|many ways",
    r"方程|不等式|整数|质数|素数|因数|倍数|余数|阶乘|概率|周长|三角形|数列|导数|[平立]方根|[乘除]以",
)
# These also have everyday meanings, so they count half.
_AMBIGUOUS_MATH_TERM = _compile_terms(
    r"(?:prime|digit|fraction|circle|angle|cube|sphere|root|ratio|multiple|diagonal)s?|area|volume"
    r"|radius|sum|product of|average|median|percent|divided|plus|minus|times|matrix",
    r"函数|面积|体积|半径|积分|极限|平方|立方|矩阵|最[大小]值|[之的][和积]",
)
_QUANTITY_REQUEST = _compile_terms(
    r"how (?:many|much|long|far|old|fast)|(?:number|value|total cost) of", r"多少|几|多[长远久]"
)
_NUMBER = _compile_terms(
    r"zero|two|three|four|five|six|seven|eight|nine|ten|twelve|twenty|hundred|half|twice",
    r"\d+(?:[.,:]\d+)*|[二两三四五六七八九十百千半]+",
)


def is_math_question(text: str) -> bool:
    """Whether `text` asks for a mathematical value. When in doubt, it returns False."""
    if len(text) > _MAX_QUESTION_LENGTH:
        return False
    text = _DIAGRAM_SOURCE.sub("", text).strip()
    if _CODE.search(text) or _OPEN_ENDED.search(text) or not _VALUE_REQUEST.search(text):
        return False
    number_count = len(_NUMBER.findall(text))
    term_score = 2 * len(set(_MATH_TERM.findall(text.lower())))
    term_score += len(set(_AMBIGUOUS_MATH_TERM.findall(_MATH_TERM.sub(" ", text.lower()))))
    has_math_terms = term_score > 0 and term_score + number_count >= 3
    is_word_problem = number_count >= 2 and bool(_QUANTITY_REQUEST.search(text))
    return bool(_MATH_NOTATION.search(text)) or has_math_terms or is_word_problem
