package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/host"
	"github.com/baton-serving/baton/internal/cli/fit"
	"github.com/baton-serving/baton/internal/hf/hub"
	"github.com/baton-serving/baton/internal/hf/text"
	"github.com/baton-serving/baton/internal/model"
	"github.com/baton-serving/baton/internal/worker"
)

// openModel downloads no weights.
func openModel(ctx context.Context, cfg worker.Config) (fit.Model, error) {
	source := hub.FromEnv(os.Getenv)
	source.NoWeights = true
	source.Check = func(dir string) error {
		_, err := fit.Open(dir, cfg)
		return err
	}
	dir, err := hub.Resolve(ctx, source, cfg.Source())
	if err != nil {
		return fit.Model{}, err
	}
	m, err := fit.Open(dir, cfg)
	if err != nil {
		return m, err
	}
	return m, checkText(dir, cfg)
}

// checkText passes a folder without a tokenizer, since config.json is enough to plan with.
func checkText(dir string, cfg worker.Config) error {
	if _, err := os.Lstat(filepath.Join(dir, "tokenizer.json")); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	files, err := text.ReadFiles(dir)
	if err != nil {
		return err
	}
	if files["config.json"], err = cfg.ModelOptions().Overrides.Apply(files["config.json"]); err != nil {
		return err
	}
	if _, err := text.Load(files); err != nil {
		return fmt.Errorf("%s: %w", dir, err)
	}
	return nil
}

// checkFolder reports a folder that has been planned from, but lacks the weights that a worker needs.
func checkFolder(cfg worker.Config) error {
	if _, err := os.Stat(cfg.Model); err != nil || !hub.LacksWeights(cfg.Model) {
		return nil //nolint:nilerr // a hub model's weights would be downloaded
	}
	_, err := model.Open(cfg.Model, cfg.ModelOptions())
	return err
}

func (r report) model(cfg worker.Config, m fit.Model) {
	r.heading("Model " + cfg.Model)
	parameters := fmt.Sprintf("%.4g million", float64(m.Parameters)/1e6)
	if m.Parameters >= 1e9 {
		parameters = fmt.Sprintf("%.1f billion", float64(m.Parameters)/1e9)
	}
	r.line("architecture", "%s, %s parameters, context of %d tokens", m.Architecture, parameters, m.ContextLength)
	format := m.Quantization
	if format == "" {
		format = "not quantized"
	}
	r.line("weights", "%s, %s by %s", format, host.Size(m.WeightBytes), m.SizedFrom)
	if state := m.StateLayout(); state.Layers > 0 {
		r.line("recurrent state", "%s for each request or snapshot, in %d layers", host.Size(int64(state.Layers*state.SlotBytes())), state.Layers)
	}
	r.line("tensor-parallel sizes", "%s", strings.ReplaceAll(strings.Trim(fmt.Sprint(m.Sizes(math.MaxInt)), "[]"), " ", ", "))
}

// choices shows what each size and KV type would hold, and which to take.
func (r report) choices(cfg worker.Config, m fit.Model, machine fit.Machine) {
	r.heading("One worker on " + machine.String())
	r.table(cfg, m, machine)
	choice, ok := m.Recommend(cfg, machine, 1)
	if !ok {
		r.line("recommended", "nothing fits here: %s", m.Needs(cfg, machine))
		return
	}
	r.line("recommended", "%s%s", choice.Flags(), shortfall(m, choice.Fit))
	if command, ok := m.UpCommand(cfg, machine, 1, 1); ok {
		r.line("on one such machine", "%s", command)
	}
}

func (r report) table(cfg worker.Config, m fit.Model, machine fit.Machine) {
	layout := fit.Given(cfg)
	sizes, where := m.Sizes(len(machine.Cards)), "model in memory"
	if machine.GPU() {
		sizes, where = m.Sizes(max(len(machine.Cards), fit.MostCards)), "model on each card"
	}
	table := tabwriter.NewWriter(r.out, 0, 0, 3, ' ', tabwriter.AlignRight)
	room := "KV tokens"
	if m.StateLayout().Layers > 0 {
		room = "KV tokens + state slots"
	}
	fmt.Fprintf(table, "size\t%s\t%s, auto\t%[2]s, fp8\t\n", where, room)
	for _, layout.Size = range sizes {
		var modelBytes int64
		var tokens []string
		for _, layout.KV = range []backend.KVType{backend.KV16, backend.KVFP8} {
			held, err := m.Try(cfg, machine, layout)
			modelBytes, tokens = held.ModelBytes, append(tokens, poolsCell(held, err))
		}
		fmt.Fprintf(table, "%d\t%s\t%s\t", layout.Size, host.Size(modelBytes), strings.Join(tokens, "\t"))
		if machine.GPU() && layout.Size > len(machine.Cards) {
			fmt.Fprintf(table, "   needs %d cards", layout.Size)
		}
		fmt.Fprintln(table)
	}
	_ = table.Flush() // like the report's other lines
	fmt.Fprintln(r.out)
}

func poolsCell(held worker.Fit, err error) string {
	switch {
	case err != nil:
		return "does not fit"
	case held.StateSlots > 0:
		return fmt.Sprintf("%d + %d", held.Tokens, held.StateSlots)
	}
	return fmt.Sprint(held.Tokens)
}

func shortfall(m fit.Model, held worker.Fit) string {
	if held.Longest >= m.ContextLength {
		return ""
	}
	return fmt.Sprintf(" (for sequences of up to %d tokens)", held.Longest)
}

// verdict answers for the flags that were given.
func (r report) verdict(cfg worker.Config, m fit.Model, machine fit.Machine, held worker.Fit, err error) error {
	r.heading("With " + fit.Given(cfg).Flags())
	if err == nil && held.Longest < cfg.ContextLength {
		err = fmt.Errorf("the worker would start, but take sequences of only %d tokens, not the %d of --context-length", held.Longest, cfg.ContextLength)
	}
	if err != nil {
		r.line("fits", "no")
		if choice, ok := m.Recommend(cfg, machine, 1); ok && choice.Longest >= cfg.ContextLength && choice.Flags() != fit.Given(cfg).Flags() {
			return fmt.Errorf("%w; try %s", err, choice.Flags())
		}
		return err
	}
	each := ""
	if machine.GPU() && held.Ranks > 1 {
		each = " for each rank"
	}
	r.line("weights and activations", "%s%s", host.Size(held.ModelBytes), each)
	r.line("fits", "yes, with %d KV tokens in %s%s%s", held.Tokens, host.Size(held.KVBytes), each, shortfall(m, held))
	if held.StateSlots > 0 {
		r.line("state slots", "%d in %s%s, so at most that many requests at once", held.StateSlots, host.Size(held.StateBytes), each)
	}
	if m.Cramped(cfg, held) {
		r.line("warning", "that is too few for most requests, as the model takes nearly all of the memory")
	}
	if warning := worker.KVWarning(m.Checkpoint, fit.Given(cfg).KV); warning != "" {
		r.line("warning", "%s", warning)
	}
	return nil
}
