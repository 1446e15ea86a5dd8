//go:build integration

package agents

import (
	"slices"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/internal/testkit/scripted"
)

// The programs make the requests and judge the replies. sdk/wire.py says what they expect of this cluster.
func TestRepliesAndErrorsFitTheSDKsTypes(t *testing.T) {
	model := hermes.tideLoop()
	model.Replies = append(model.Replies, scripted.Reply{Cue: "Oban or Wick?", Pieces: []string{
		"<tool_call>", "\n" + `{"name": "tide", "arguments": {"port": "Oban"}}` + "\n</tool_call>\n<tool_call>\n",
		`{"name": "tide", "arguments": {"port": "Wick"}}` + "\n", "</tool_call>",
	}})
	for _, file := range []string{"types_chat.py", "types_responses.py", "types_messages.py", "types_ai.mjs"} {
		t.Run(file, func(t *testing.T) {
			t.Parallel()
			c := harness.New(t)
			c.Model = model.Write(t)
			c.Prefill("--served-model-name=scripted")
			c.Decode("--served-model-name=scripted")
			doomed, gate := c.Gated(model.Token(" hours."), "--served-model-name=doomed")
			r := c.Router(withTeams(t, "--failover-timeout=100ms")...)
			exhaustThrifty(t, r, "scripted")

			cmd := program(t, r, file)
			cmd.Stdout = cmd.Stderr
			run := start(t, cmd)
			run.await(t, "the doomed model's answer has reached the router", func() bool {
				return gate.Holding() && slices.ContainsFunc(requests(r).Running, func(request adminapi.Request) bool {
					return request.Model == "doomed" && request.CompletionTokens == 2
				})
			})
			doomed.Kill()
			run.wait(t)
			c.AwaitClean()
		})
	}
}
