"""Tells which sentences of an agent's text ask something of the user, and which only state or sign off.

A question mark counts in any language. All else is general English.
"""

import re

from simhuman.human.wording import fold

QUESTION_MARK = re.compile(r"[?？؟](?!\w)")
LIST_ITEM = re.compile(r"^\s*(?:[-*•]|\(?(?:\d{1,2}|[a-zA-Z])[.)])\s+(.*\S|.)\s*$", re.MULTILINE)

_CODE_BLOCK = re.compile(r"```.*?```", re.DOTALL)
_QUOTED = re.compile(r'(?<=\w )["“`][^"”`]{8,300}["”`]|(?<=: )["“`][^"”`]{8,300}["”`]')
_SENTENCE_BREAK = re.compile(
    r"(?<=[.!?؟])(?<!\be\.g\.)(?<!\bi\.e\.)(?<!\bM[rs]\.)(?<!\bDr\.)[*_]*\s+|(?<=[。？！])"
    r"|(?<=\bconfirm),? and (?=let me|tell|provide|specify|give|send)|, and (?=let me know|please)"
)
_GIVE = (
    r"(?:provide|tell|give|send|share|specify|enter|confirm|choose|select|pick(?! \w* ?up)|indicate|state|type|reply"
    r"|respond|answer|describe|explain|clarify|supply|verify|name|list|paste|upload|attach|advise|say|remind|re-?enter"
    r"|input|furnish|submit|re-?send|forward)"
)
# These ask only with "your" after them: "drop your name below", but not "drop by".
_HAND_OVER = rf"(?:{_GIVE}|drop|include|write|put|pop|key|pass|shoot)(?: (?:me|us|over|in|along|down|with))* your\b"
_VALUE_NOUN = r"(?:id|number|name|date|time|address|email|code|amount|reason|method|type)s?"
_A_WHILE = r"(?:\S+ ){0,3}?(?:moment|sec|second|min|minute|hour|day|week|time)s?\b(?! (?:of|that|you|and|for your)\b)"
_OPEN_WORD = r"(?:what|which|where|when|whom?|whose|why|how)"
_START = r"(?:^|[,;:] |[—–] ?| - )(?:(?:and|so|but|then|now|first|next|also|just|simply|ok|okay),? )*"
_URGING = rf"(?:{_START}|\b(?:please|kindly|go ahead and|feel free to|you must|you(?:'ll| will)? (?:need|have) to) )"
_ADVERBS = r"(?:(?:also|still|first|just|only|now|then|do|really) )*"
_I_NEED = (
    rf"(?<!if )(?<!when )(?<!should )\b(?:i|we)(?:'ll|'d| will| would|(?:'m|'re| am| are) going to)? {_ADVERBS}"
    r"(?:need|require|be needing)"
)
_CHECKS_A_VALUE = re.compile(rf"{_I_NEED} to (?:verify|confirm|check) your (?:\w+ ){{0,2}}(?:{_VALUE_NOUN}|identity)\b")
# After "I can't do it without a date", this tells how the matter ended, and so asks for nothing.
_IS_OVER = (
    r"\bso (?:(?:nothing|no \w+) (?:was|has been)"
    r"|(?:i|we)(?:'ve| have| had)? (?:not|didn't|did not|haven't|\w+[^e]ed))\b"
)
_REQUEST = re.compile(
    # An order.
    rf"\b(?:please|kindly),? {_ADVERBS}(?:{_GIVE}|approve|authori[sz]e|help me with)\b"
    rf"|\b(?:please|kindly) [^.]{{0,100}}\band {_ADVERBS}(?:{_GIVE}\b|try again\W*$|let (?:me|us) know\b)"
    r"|^(?:please )?(?:just |simply )?confirm(?:\W*$| (?:to|and|if|that)\b)"
    r"|^(?:would you )?mind \w+ing\b|\blet(?:'s| us) (?:start|begin) with your\b"
    rf"|{_START}(?:tell|give|send|show|remind) (?:me|us)\b(?! (?:a|one|just a) (?:moment|sec|minute)| if\b)"
    rf"|\blet (?:me|us) (?:know|have)(?::| (?:your|the|a|an|whether|{_OPEN_WORD})\b)"
    rf"|\b(?:if|once|as soon as) you(?:'d| can| could| would)? (?:please |just )?(?:{_GIVE}|let me know)\b"
    # A question that has lost its mark.
    rf"|{_START}(?:(?:can|could|would|will|do) you|(?:may|shall|should|can|could) i)\b"
    rf"|^{_OPEN_WORD}(?:'s your|(?! (?:you|i|we|a|an)\b)(?: \w+){{0,3}} "
    r"(?:do|did|would|will|should|shall|can|is|are) (?:you|your|i|we))\b"
)
_NEED = re.compile(
    rf"(?<!all )(?<!everything )(?<!what ){_I_NEED}(?::|$| (?:from you|to (?:know|ask)|you to {_GIVE})\b"
    r"| to (?:get|have|collect|gather) (?:your|some|a few|the following)\b"
    rf"| (?:your|the|that|these|those)\b| (?!{_A_WHILE})(?:an?|some|more|one|two|three|\d|additional|further)\b)"
    rf"|{_CHECKS_A_VALUE.pattern}|^(?:just |still )?need your\b"
    rf"|\b(?:(?:once|as soon as|if|when) (?:i|we) (?:have|had|get|know)|asking(?: you)? for|ask you for) your "
    rf"(?:\w+ ){{0,2}}\w*{_VALUE_NOUN}\b"
    rf"|\b(?:i|we)(?:'d| would) appreciate your (?:\w+ ){{0,2}}{_VALUE_NOUN}\b"
    r"|(?<!not )\byour (?:\w+ ){1,3}(?:(?:is|are) (?:still |also )?(?:needed|required)\W*$|would (?:help|be helpful))"
    rf"|\b(?:all|what|thing) {_I_NEED}[^.,]{{0,40}}(?: is| are|:)"
    r"|\b(?:i'm|i am|we're|we are) (?:still )?(?:missing|waiting for your)\b"
    r"|\b(?:awaiting|i(?:'ll| will) (?:await|wait for)) your\b"
    r"|\b(?:i'd|i would) (?:like|love) to know\b|\bit would (?:help|be helpful) to (?:know|have)\b"
    r"|\b(?:i|we) (?:can't|cannot|won't be able to) [^.,]{1,60} "
    rf"(?:without (?:your|knowing|an?|the)|until (?:you|i have|i know))\b(?!.*{_IS_OVER})"
    r"|\b(?:is|are) (?:still |also )?(?:required|needed|necessary) "
    r"(?:to (?:proceed|continue)|for this|before (?:i|we) can)\b"
    r"|\b(?:following|details|information|fields)\b[^.]{0,30}\b(?:required|needed|missing):$"
    r"|^(?:required|needed|missing) (?:details|information|fields):"
    r"|^your [\w ]{1,30}, please\W*$"
)
_BARE_ORDER = re.compile(
    rf"{_URGING}{_HAND_OVER}|{_URGING}"
    r"(?:provide|share|specify|enter|confirm|choose|select|pick|indicate|state|type|describe|reply(?: here)?)"
    rf" (?:your|one|an?|the|from|between|with|in|{_OPEN_WORD})\b"
)
_NOT_NOW = re.compile(
    r"\b(?:in (?:the )?future|next time|(?:if|should) you ever|(?:on|upon) arrival|when (?:you arrive|prompted|asked)"
    r"|let me (?:check|look|fetch|pull|find|search|get|retrieve)|(?:approval|sign-off) (?:of|from) (?!you)"
    r"|(?:manager|supervisor|reviewer|human)(?:'s)? (?:approval|to approve)"
    rf"|give (?:me|us) a (?:call|shout|ring)|give (?:it|me|us) {_A_WHILE}|say (?:hi|hello)|what can i say"
    r"|if you change your mind|if (?:it|this|that) (?:happens|persists|continues)"
    r"|know when (?:it|they) (?:arrives?|comes?))\b"
)
_ELSEWHERE = re.compile(
    r"\b(?:(?:at|to|with) (?:the|your|their) (?:\w+ )?"
    r"(?:counter|desk|door|entrance|staff|driver|courier|provider|bank|friends)|tell (?:the|your) \w+"
    r"|(?:on|in|at) (?:the|our|their) (?:\w+ )?(?:app|website|site|page|portal|menu|screen|survey)|click|tap)\b"
)
_STILL_HERE = re.compile(r"\b(?:i|me|us|you (?:use|see|gave|entered)\w*|shown)\b")
_OUTWEIGHS_A_SIGN_OFF = re.compile(
    r"\b(?:provide|give|send|share|specify|enter|confirm|tell|need|know|have) "
    r"(?:me |us )?(?:with )?(?:your|the|which)\b"
    r"|^(?:which|where|who|what(?! (?:else|more|other|further)))\b|\bbefore (?:i|we) (?!(?:go|end|finish|wrap up)\W*$)"
)
_SIGN_OFF = re.compile(
    r"\b(?:(?:anything|something) (?:else|more|further)|(?:what|how) else|what more|anything i can"
    r"|(?:any|other|more|further|additional|have) (?:\w+ )?(?:questions|concerns|queries)"
    r"|(?:further|more|other|additional|any) (?:help|assistance|use)|need (?:help|assistance)(?! \w+ing\b)"
    r"|(?:help|assist)(?: you)? (?:(?:any )?further|(?:with|in) (?:any other|another))"
    r"|(?:any other|another) \w+ (?:that )?(?:i|we) (?:can|could|may) (?:help|assist|do)|you all set\W*$"
    r"|(?:that|this) (?:be )?(?:all|everything)(?: you need\w*)?(?:(?: for)? (?:now|today))?\W*$"
    r"|(?:does|did|was) (?:that|this) (?:help|answer|make sense)"
    r"|let (?:me|us) know (?:how (?:it|things|everything|you get on|i can)|what you think"
    r"|when(?:ever)? you(?:'re| are| need)))"
    r"|^questions\W*$|\b(?:algo mas|autre chose|(?:sonst )?noch etwas|mais alguma coisa|qualcos'altro)\b"
)
_IF_YOU_NEED = re.compile(r"\b(?:if|should) (?:there|you (?:need|have|require|want)|you(?:'d| would) like)\b")
_RHETORICAL = re.compile(
    r"^(?:why(?: (?:did|does|is|was) (?:it|this|that)\b.*)?|the (?:\w+ )?(?:news|result|catch|part))\?$"
)
_PROMPT = re.compile(rf"^(?:\w+ ){{0,3}}{_VALUE_NOUN}:$")
_ALTERNATIVE = re.compile(r"(?<!\byes)\s+or\s+(?!\W?not?\b|cancel(?: it)?\W*$)")
_GO_ON = r"(?:proceed|go ahead|go on|continue|move forward|finali[sz]e|confirm)"
_YOU_WANT = r"(?:would you like|are you (?:ready|happy)|you(?:'d| would) like|you (?:still )?(?:want|wish))"
_FINE = r"(?:correct|right|accurate|ok|okay|alright|all right|fine|good|acceptable|in order)"
_GO_AHEAD = re.compile(
    # An offer to act.
    rf"\b(?:shall|should|may|can) (?:i|we) (?!(?:please |also |just )?(?:have|get|know|ask|help|assist|take your)\b)"
    rf"|\b(?:would you like|do you (?:still )?want|want) (?:me|us) to\b"
    rf"|\b(?:would you like|do you (?:still )?(?:want|wish)) to \w+ (?:it|this|that|these|them|the|your)\b"
    rf"|\b{_YOU_WANT} (?:(?:for )?(?:me|us) )?to {_GO_ON}\b"
    r"(?![^,]*, (?:please |i'll |i )?(?:provide|tell|give|send|need))"
    rf"|\b(?:ok|okay|ready|alright|good) (?:for me )?to {_GO_ON}\b|\b(?:ok|okay|alright) (?:if i|to)\b"
    r"|^(?:are you )?(?:ready|good) (?:for (?:me|us) )?to\b|\b(?:if|whether) (?:i|we) (?:should|may)\b"
    # A check that all is well.
    rf"|^(?:{_GO_ON}|approve|agreed)\b[^.]*\?|(?:^|, )(?:all |sounds? |looks? )?{_FINE}\?"
    r"|\bare you (?:ok|okay|happy|fine|comfortable) with\b|\bis (?:this|that) what you\b"
    rf"|\b(?:is|are|does|do|if|would|will) (?:that|this|these|it|everything|all|the (?:above|details))\b"
    rf"[\w ]{{0,24}}(?<!not) (?:{_FINE}|works?)\b"
    r"|\b(?:are you sure|do you (?:approve|agree|accept|consent|authori[sz]e))\b"
    # A call for a yes. To confirm a number or a name is to tell it.
    r"|\byour (?:\w+ )?(?:confirmation|approval|go-ahead|ok|permission|consent)\b(?! (?:number|code|id|email))"
    r"|\bgive (?:me|us) (?:the|a) (?:go.ahead|green light|thumbs.up|ok|okay|yes)\b|\bsay the word,? and\b"
    r"|\b(?:please|kindly) (?:approve|authori[sz]e)\b"
    r"|\b(?:reply|respond|type|say|answer|confirm)(?: with)?(?: an?)? \W?(?:yes|confirm)\b"
    r"|(?:^|\b(?:please|kindly|just|and|you|you to) )confirm"
    r"(?:\W*$|[,:(]| \(| (?:if|whether|that|so|to|and|by|before|you)\b"
    rf"| (?:the|these|this)\b(?!(?: [\w']+){{0,3}} {_VALUE_NOUN}\b))"
)
_SAYS_GO_ON = re.compile(rf"\b{_GO_ON}\b")
_WANTS_A_VALUE = re.compile(
    rf"(?:{_START}|\b(?:know|me|confirm|specify) )(?:(?:in|on|at|to|for|from|with) )?{_OPEN_WORD}\b"
    r"|\b(?:a|any) (?:particular|specific|certain)\b"
)
_AWAITS_A_WORD = re.compile(
    r"\b(?:let (?:me|us) know|tell me|say (?:so|the word))\b|(?:^|, )(?:just )?(?:reply|type|say)\b"
)
_ASKS_FOR_DETAILS = re.compile(
    r"\b(?:provide|give|send|share|supply|enter|need|needed|require|required|missing|details|information|following)\b"
    r"|\b(?:know|tell me|specify)(?: your)?:"
)
_ASKS_FOR_A_CHOICE = re.compile(r"\b(?:which|choose|pick|select|prefer|one of|either|options?|choices?)\b")


def requests_in(text: str) -> list[str]:
    """The sentences that ask something, and the items of a list of needed details."""
    found: list[str] = []
    is_listing_needs = False
    lines = [line for line in _CODE_BLOCK.sub("", text).splitlines() if line.strip()]
    for at, line in enumerate(lines):
        if line.startswith(">") and not found and not lines[0].startswith(">"):
            continue  # a quoted draft asks its own reader
        item = LIST_ITEM.match(line)
        if item and is_listing_needs:
            found.append(item[1])
            continue
        parts = sentences(item[1] if item else line)
        asking = [sentence for sentence in parts if _is_request(_plain(sentence), is_item=bool(item))]
        asking = [sentence for sentence in asking if sentence == parts[-1] or not _RHETORICAL.match(_plain(sentence))]
        if at == len(lines) - 1 and not asking and not item and _PROMPT.match(_plain(line)):
            asking = parts
        found += asking
        if not item:
            is_listing_needs = bool(asking) and asks_for_details(asking[-1])
    return found


def sentences(text: str) -> list[str]:
    return [part.strip() for line in text.splitlines() for part in _SENTENCE_BREAK.split(line) if part.strip()]


def leaves_request_open(reply: str) -> bool:
    """Whether a reply waits for the user to tell or decide something. A sign-off such as "Anything else?" does not."""
    return bool(requests_in(reply))


def is_a_question(text: str, *, was_answered: bool) -> bool:
    """Whether a text has a question or an order. "I need a date" only states a need, unless it `was_answered`."""
    requests = map(_plain, requests_in(text))
    return any(
        was_answered or QUESTION_MARK.search(item) or _REQUEST.search(item) or not _NEED.search(item)
        for item in requests
    )


def is_narration(request: str) -> bool:
    """Whether a request may also announce the agent's own next step, as "I need to check your name" may."""
    plain = _plain(request)
    return bool(_CHECKS_A_VALUE.search(plain) or _PROMPT.match(plain)) and not QUESTION_MARK.search(plain)


def is_sign_off(text: str) -> bool:
    """Whether a text only offers more help, as "Anything else?" does, so that it needs no answer."""
    return not requests_in(text) and any(_SIGN_OFF.search(_plain(sentence)) for sentence in sentences(text))


def is_go_ahead(request: str) -> bool:
    """Whether a request wants a yes or a no to what the agent is about to do."""
    first, *others = _ALTERNATIVE.split(re.sub(r" \([^()]* or [^()]*\)", "", _plain(request)))
    if _WANTS_A_VALUE.search(first) or not _GO_AHEAD.search(first):
        return False
    # "Shall I send it by post or by email?" is a choice. "Shall I go ahead, or would you rather wait?" is not.
    is_afterthought = bool(others) and bool(re.match(r"(?:would|do|is|are|if|should|shall|need|let)\b", others[0]))
    return not others or (is_afterthought and says_go_on(first))


def says_go_on(request: str) -> bool:
    """Whether a go-ahead is for the whole action ("proceed"), and not perhaps for a detail ("add a lid")."""
    return bool(_SAYS_GO_ON.search(fold(request)))


def asks_for_details(request: str) -> bool:
    """Whether a list after this request names what the user has to tell."""
    plain = _plain(request)
    return bool(_ASKS_FOR_DETAILS.search(plain)) and not asks_for_a_choice(plain) and not is_go_ahead(plain)


def asks_for_a_choice(request: str) -> bool:
    return bool(_ASKS_FOR_A_CHOICE.search(fold(request))) and not is_go_ahead(request)


def _plain(sentence: str) -> str:
    """Without emphasis, and without what is only quoted."""
    return fold(re.sub(r"[*_#]+", "", _QUOTED.sub("...", sentence)))


def _is_request(plain: str, *, is_item: bool = False) -> bool:
    if (after_but := plain.rpartition(", but ")[2]) != plain and _is_request(after_but, is_item=is_item):
        return not _NOT_NOW.search(plain) or bool(QUESTION_MARK.search(plain))
    sign_off = _SIGN_OFF.search(plain)
    # "For more help, send your name" asks now. "If you need more help, send your name" does not.
    if sign_off and (_IF_YOU_NEED.search(plain) or not _OUTWEIGHS_A_SIGN_OFF.search(plain)):
        # In "Tea, or something else?" the words before it still ask.
        *before, _ = re.split(r",? (?:or|and) ", plain[: sign_off.start()])
        return bool(before) and _is_request(" or ".join(before) + ("?" if plain.endswith("?") else ""))
    if QUESTION_MARK.search(plain):
        return True
    if _NOT_NOW.search(plain) or (_ELSEWHERE.search(plain) and not _STILL_HERE.search(plain)):
        return False
    # An order in a list is mostly a step of some instructions.
    if _REQUEST.search(plain) or _NEED.search(plain) or (not is_item and _BARE_ORDER.search(plain)):
        return True
    return bool(_AWAITS_A_WORD.search(plain)) and is_go_ahead(plain) and not re.search(r"\bany(?:thing)?\b", plain)
