package relay

import (
	"errors"
	"fmt"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/failover"
)

// check keeps a faulty worker's tokens from the client.
func (a *attempt) check(from *side, event *batonv1.AttemptEvent) error {
	if len(event.GetTokens()) == 0 || a.core.State() != failover.Running {
		return nil
	}
	for _, token := range event.GetTokens() {
		if token < 0 || uint32(token) >= a.Revision.Model.GetVocabSize() {
			return errors.New("it sent a token outside the vocabulary")
		}
	}
	sampling := a.message.GetSampling()
	if sampling.GetLogprobs() {
		if err := checkLogprobs(event.GetLogprobs(), len(event.GetTokens())); err != nil {
			return err
		}
	}
	if sampling.GetPromptLogprobs() && len(a.generated) == 0 {
		return checkLogprobs(from.promptLogprobs, int(a.message.GetPromptLength())-1)
	}
	return nil
}

func checkLogprobs(all []*batonv1.Logprobs, want int) error {
	if len(all) != want {
		return fmt.Errorf("it sent %d logprobs in place of %d", len(all), want)
	}
	for _, logprobs := range all {
		if len(logprobs.GetTopTokens()) != len(logprobs.GetTopLogprobs()) {
			return errors.New("it sent top tokens without their logprobs")
		}
	}
	return nil
}
