package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/alecthomas/kong"

	"github.com/baton-serving/baton/internal/cli/bench"
)

type benchCmd struct {
	URL     string        `group:"Server" default:"http://127.0.0.1:8000" help:"Any OpenAI-compatible server."`
	APIKey  string        `group:"Server" placeholder:"KEY" help:"Bearer token."`
	Model   string        `group:"Server" placeholder:"NAME" help:"Model to ask for (default: the only one served)."`
	API     string        `group:"Server" enum:"completions,chat" default:"completions" help:"completions sends exact token counts as ids; chat sends a word for each token."`
	Plain   bool          `group:"Server" help:"Send only OpenAI's own fields, for a server that refuses others. Answers may end early."`
	Timeout time.Duration `group:"Server" default:"10m" help:"Limit for each request."`

	Load benchLoadFlags `embed:""`
	Seed *uint64        `group:"Load" placeholder:"N" help:"Picks prompts, lengths and arrivals (default: a new one, so that no run hits the last one's cache)."`

	SLOTTFT time.Duration `group:"Report" name:"slo-ttft" placeholder:"DURATION" help:"Time to first token that counts towards goodput."`
	SLOTPOT time.Duration `group:"Report" name:"slo-tpot" placeholder:"DURATION" help:"Time per output token that counts towards goodput."`
	JSON    bool          `group:"Report" help:"Print JSON in place of the table."`
	HTML    string        `group:"Report" placeholder:"FILE" help:"Also write a page with plots."`
}

// benchLoadFlags converts to bench.Load.
type benchLoadFlags struct {
	Trace       string  `group:"Trace" placeholder:"FILE" help:"Mooncake JSONL or Azure CSV to replay, with its own arrivals; - is standard input."`
	TimeScale   float64 `group:"Trace" default:"1" help:"Multiplies arrival times: 0.5 doubles the rate."`
	InputScale  float64 `group:"Trace" default:"1" help:"Multiplies prompt lengths."`
	OutputScale float64 `group:"Trace" default:"1" help:"Multiplies output lengths."`

	Requests    int     `group:"Load" placeholder:"N" help:"Requests to send (default: the whole trace, or 32)."`
	Concurrency int     `group:"Load" placeholder:"N" help:"Closed loop: requests at a time (default: 4, without --rate or --trace)."`
	Rate        float64 `group:"Load" placeholder:"R" help:"Open loop: Poisson arrivals a second, or the rate to scale a trace to."`

	InputTokens  int     `group:"Synthetic requests" default:"256" help:"Mean prompt length."`
	OutputTokens int     `group:"Synthetic requests" default:"64" help:"Mean output length."`
	Spread       float64 `group:"Synthetic requests" placeholder:"SIGMA" help:"Log-normal spread of the lengths (default: all equal)."`
	Prefixes     int     `group:"Synthetic requests" placeholder:"N" help:"Number of shared prefixes."`
	PrefixTokens int     `group:"Synthetic requests" placeholder:"N" help:"Length of each."`
}

func (c *benchCmd) Run(ctx context.Context, k *kong.Context) error {
	if c.SLOTTFT < 0 || c.SLOTPOT < 0 || c.Timeout < 0 {
		return errors.New("--slo-ttft, --slo-tpot and --timeout must not be negative")
	}
	cfg := bench.Config{
		Target: bench.Target{URL: c.URL, APIKey: c.APIKey, Model: c.Model, Chat: c.API == "chat", Plain: c.Plain, Timeout: c.Timeout},
		SLO:    bench.SLO{TTFT: c.SLOTTFT, TPOT: c.SLOTPOT},
		Seed:   uint64(rand.Uint32()),
	}
	if c.Seed != nil {
		cfg.Seed = *c.Seed
	}
	var err error
	if cfg.Trace, cfg.Concurrency, err = bench.Load(c.Load).Build(cfg.Seed); err != nil {
		return err
	}
	if err := c.checkPage(); err != nil {
		return err
	}
	for _, note := range c.notes(k, cfg) {
		fmt.Fprintln(os.Stderr, "baton:", note)
	}

	var finish func()
	cfg.Ended, finish = bench.ShowProgress(os.Stderr, len(cfg.Trace.Requests))
	report, err := bench.Run(ctx, cfg)
	finish()
	if err != nil {
		return err
	}
	if err := errors.Join(c.print(report), c.savePage(report)); err != nil {
		return err
	}
	if report.Failed > 0 {
		return fmt.Errorf("%d of %d requests failed", report.Failed, report.Requests)
	}
	return nil
}

// notes are what a user would otherwise learn only after a long run, or never.
func (c *benchCmd) notes(k *kong.Context, cfg bench.Config) (notes []string) {
	for _, given := range k.Path {
		if given.Flag == nil {
			continue
		}
		if why := c.Load.overrides(given.Flag.Name); why != "" {
			notes = append(notes, fmt.Sprintf("--%s has no effect %s", given.Flag.Name, why))
		}
	}
	if skipped := cfg.Trace.Skipped; skipped > 0 {
		notes = append(notes, fmt.Sprintf("left out %d requests of the trace that have no prompt", skipped))
	}
	if span := cfg.Trace.Span(); cfg.Concurrency == 0 && span > 5*time.Minute {
		notes = append(notes, fmt.Sprintf("sending %d requests over %s; --requests or --rate shortens that", len(cfg.Trace.Requests), span.Round(time.Second)))
	}
	return notes
}

// overrides says when a flag is ignored, if it is.
func (l benchLoadFlags) overrides(flag string) string {
	switch flag {
	case "input-tokens", "output-tokens", "spread", "prefixes", "prefix-tokens":
		if l.Trace != "" {
			return "with --trace"
		}
	case "time-scale", "input-scale", "output-scale":
		if l.Trace == "" {
			return "without --trace"
		}
		if flag == "time-scale" && (l.Rate > 0 || l.Concurrency > 0) {
			return "with --rate or --concurrency"
		}
	}
	return ""
}

// checkPage finds a bad path before the run, and leaves an earlier page alone until after it.
func (c *benchCmd) checkPage() error {
	if c.HTML == "" {
		return nil
	}
	file, err := os.OpenFile(c.HTML, os.O_WRONLY, 0)
	if errors.Is(err, os.ErrNotExist) {
		if file, err = os.CreateTemp(filepath.Dir(c.HTML), filepath.Base(c.HTML)); err == nil {
			defer os.Remove(file.Name())
		}
	}
	if err != nil {
		return fmt.Errorf("--html: cannot write %s: %w", c.HTML, cmp.Or(errors.Unwrap(err), err))
	}
	return file.Close()
}

func (c *benchCmd) print(report *bench.Report) error {
	if !c.JSON {
		return report.WriteTable(os.Stdout)
	}
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	return encoder.Encode(report)
}

func (c *benchCmd) savePage(report *bench.Report) error {
	if c.HTML == "" {
		return nil
	}
	file, err := os.Create(c.HTML)
	if err != nil {
		return fmt.Errorf("--html: %w", err)
	}
	return errors.Join(report.WriteHTML(file), file.Close())
}
