package worker

import (
	"context"
	"errors"
	"fmt"

	"github.com/baton-serving/baton/internal/engine"
	"github.com/baton-serving/baton/internal/grammar"
	"github.com/baton-serving/baton/internal/observe/metrics"
	"github.com/baton-serving/baton/internal/observe/stage"
)

// compileGrammar keeps an attempt that has a grammar in the grammar queue until it has its
// matcher and its first mask. That is before it holds any page.
func (a *Attempt) compileGrammar(ctx context.Context) error {
	w, spec := a.worker, a.Spec.GetGrammar().GetSpec()
	if len(spec) == 0 {
		return nil
	}
	if !w.compiling.enter(a, w.cfg.MaxWaitingRequests) {
		return engine.ErrQueueFull
	}
	defer w.Notify()
	defer w.compiling.leave(a)
	return a.wait(stage.Grammar, "", func() error {
		matcher, how, err := w.loaded.grammars.Compile(ctx, spec, a.Spec.GetGrammar().GetEndTokens())
		switch {
		case errors.Is(err, grammar.ErrBusy):
			return fmt.Errorf("%w: %w", engine.ErrQueueFull, err)
		case err != nil:
			w.Metrics.ObserveGrammar(metrics.GrammarAborted, 0, 0)
			return fmt.Errorf("%w: %w", engine.ErrInvalid, err)
		case how.Cached:
			w.Metrics.ObserveGrammar(metrics.GrammarCached, 0, how.Schemas)
		default:
			w.Metrics.ObserveGrammar(metrics.GrammarCompiled, how.Time, how.Schemas)
		}
		a.matcher = matcher
		return matcher.Follow(ctx, a.Spec.GetTokens()[a.Spec.GetPromptLength():])
	})
}

// closeGrammar records the masks' times. If the attempt failed because of its grammar it
// returns that as the request's fault, so that the router tries no other worker.
func (a *Attempt) closeGrammar(err error) error {
	if a.matcher == nil {
		return err
	}
	a.matcher.Close()
	if mean, longest, ok := a.matcher.MaskTimes(); ok {
		a.worker.Metrics.ObserveMasks(mean, longest)
	}
	if cause := a.matcher.Err(); err != nil && cause != nil {
		return fmt.Errorf("%w: %w", engine.ErrInvalid, cause)
	}
	return err
}
