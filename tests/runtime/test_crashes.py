import pytest
from kit import broken, one_node, play, stock
from mock_openai import MockOpenAI, Response, failure


@pytest.mark.parametrize(
    ("response", "verdict"),
    [(failure(429), "error"), (failure(503), "error"), (Response(disconnect=True), "error"), (failure(400), "failed")],
)
def test_an_outage_of_the_agents_provider_is_not_charged_to_the_agent(response, verdict):
    with MockOpenAI(response) as server:
        assert play(stock(server.model(max_retries=0))).verdict == verdict


def test_the_agents_own_login_error_is_not_taken_for_a_refused_key():
    class AuthenticationError(Exception):
        status_code = 401

    def node(state):
        raise AuthenticationError

    assert broken(play(one_node(node).compile(), gated=[])) == {"agent-crash"}
