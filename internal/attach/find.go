package attach

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/baton-serving/baton/internal/attach/driver"
	"github.com/baton-serving/baton/internal/attach/sglang"
	"github.com/baton-serving/baton/internal/attach/vllm"
	"github.com/baton-serving/baton/internal/cluster/auth"
)

const (
	// inspectTimeout bounds the questions that need no step of the engine.
	inspectTimeout = 10 * time.Second
	// openTimeout is long because a driver may ask for a token, which waits in the engine's queue.
	openTimeout = 5 * time.Minute
)

type kind struct {
	// flag is its value of --engine.
	flag, name string
	open       func(context.Context, *driver.Client, driver.Options) (driver.Driver, error)
}

// kindsFor returns the kinds to try for a value of --engine. SGLang is first, since it also has
// most of vLLM's routes.
func kindsFor(flag string) []kind {
	kinds := []kind{{"sglang", "SGLang", sglang.Open}, {"vllm", "vLLM", vllm.Open}}
	return slices.DeleteFunc(kinds, func(k kind) bool { return flag != "" && flag != "auto" && flag != k.flag })
}

// awaitEngine looks for the engine until it is there, or until waiting is of no use.
func (s *sidecar) awaitEngine(ctx context.Context) (*session, error) {
	first, began := s.session.Load() == nil, time.Now()
	for logged := false; ; logged = true {
		session, err := s.inspect(ctx)
		_, isMistake := errors.AsType[*driver.SetupError](err)
		// What stands in front of an engine may answer in its place while it restarts.
		if err == nil || ctx.Err() != nil || isMistake || first && errors.Is(err, driver.ErrOtherKind) {
			return session, err
		}
		if !errors.Is(err, driver.ErrOtherKind) {
			detail := strings.TrimPrefix(err.Error(), driver.ErrUnreachable.Error()+": ")
			err = fmt.Errorf("no engine answers at %s (%s): check the URL, or wait for the engine to load its model", s.client.URL(), detail)
		}
		if first && s.cfg.EngineWait > 0 && time.Since(began) >= s.cfg.EngineWait {
			return nil, err
		}
		s.absence.Store(&err)
		if first && !logged {
			s.Log.Warn(err.Error())
		}
		select {
		case <-time.After(retryDelay):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// inspect finds out all that a session needs.
func (s *sidecar) inspect(ctx context.Context) (*session, error) {
	engine, load, err := s.open(ctx)
	if err != nil {
		return nil, err
	}
	s.absence.Store(new(errors.New("the model's tokenizer is being loaded and compared with the engine's")))
	files, err := s.checkText(ctx, engine)
	if err != nil {
		return nil, err
	}
	return s.newSession(engine, load, files)
}

func (s *sidecar) open(ctx context.Context) (driver.Driver, driver.Load, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, openTimeout, fmt.Errorf("it gave no token in %v", openTimeout))
	defer cancel()
	defer time.AfterFunc(inspectTimeout+time.Second, func() {
		s.Log.Info("the engine is busy, so a trial request waits in its queue", "url", s.client.URL())
	}).Stop()
	options := driver.Options{Role: s.cfg.Role, Connector: s.cfg.connector(), BootstrapHost: s.bootstrapHost(), BootstrapPort: s.cfg.BootstrapPort}
	var names []string
	for _, kind := range kindsFor(s.cfg.Engine) {
		engine, err := kind.open(ctx, s.client, options)
		if errors.Is(err, driver.ErrOtherKind) {
			names = append(names, kind.name)
			continue
		}
		if err != nil {
			return nil, driver.Load{}, err
		}
		load, err := engine.Load(ctx)
		return engine, load, err
	}
	return nil, driver.Load{}, otherKindError{s.client.URL(), names}
}

// bootstrapHost is empty where the host of the engine's URL will do. An engine on the sidecar's
// loopback shares its network, and so its address.
func (s *sidecar) bootstrapHost() string {
	if advertised := s.AdvertisedHost(); auth.IsLoopback(s.client.Host()) && !auth.IsLoopback(advertised) {
		return cmp.Or(s.cfg.BootstrapHost, advertised)
	}
	return s.cfg.BootstrapHost
}

// otherKindError is a server that is none of the kinds that were tried.
type otherKindError struct {
	url   string
	tried []string
}

func (e otherKindError) Unwrap() error { return driver.ErrOtherKind }

func (e otherKindError) Error() string {
	if len(e.tried) == 1 {
		return fmt.Sprintf("the server at %s is not %s: check the URL, or leave --engine out", e.url, e.tried[0])
	}
	return fmt.Sprintf("the server at %s is neither %s: give the address of the engine itself, not of a router", e.url, strings.Join(e.tried, " nor "))
}
