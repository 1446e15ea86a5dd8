package router

import "testing"

func TestThePromptCacheKeyIsARoutingKey(t *testing.T) {
	t.Parallel()
	c, _, d := pair(t)
	keyOf := func(body obj, headers ...string) string {
		c.post(chatPath, chatting(with(body, obj{"max_tokens": 2})), headers...).json()
		return lastAttempt(d).GetRoutingKey()
	}
	byHeader := keyOf(obj{}, "x-routing-key", "a")
	if byHeader == keyOf(obj{}) {
		t.Fatal("the worker cannot tell a request with a key")
	}
	equal(t, keyOf(obj{"prompt_cache_key": "a"}), byHeader)
	equal(t, keyOf(obj{"prompt_cache_key": "b"}, "x-routing-key", "a"), byHeader)
}
