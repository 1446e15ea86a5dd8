package worker

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"runtime/debug"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/open"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/cluster/fingerprint"
	"github.com/baton-serving/baton/internal/engine"
	"github.com/baton-serving/baton/internal/grammar"
	"github.com/baton-serving/baton/internal/hf/hub"
	"github.com/baton-serving/baton/internal/hf/text"
	"github.com/baton-serving/baton/internal/model"
	"github.com/baton-serving/baton/internal/observe/metrics"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// loaded is a model on a device, with its pools.
type loaded struct {
	device     backend.Device
	checkpoint *model.Checkpoint
	model      *model.Model
	plan       Plan
	pools      []engine.Pool
	state      engine.State
	kvBytes    int64
	textFiles  map[string][]byte
	grammars   *grammar.Compiler
	// templateErr says why routers will refuse some chats, or all.
	templateErr error
	hasAdapter  bool
	// info describes the model as it was loaded, and weights what the device holds now.
	info    *batonv1.Model
	weights atomic.Pointer[discovery.Weights]
	startup metrics.Startup
}

// describe returns info for the present weights.
func (l *loaded) describe() *batonv1.Model {
	info, weights := proto.CloneOf(l.info), l.weights.Load()
	info.Fingerprint.Weights, info.WeightVersion = weights.Digest, weights.Version
	return info
}

func (l *loaded) has(wanted discovery.Weights) bool {
	own := l.weights.Load()
	return own.Digest == wanted.Digest && own.Version == wanted.Version
}

// load fetches the model and puts it on its device, which the caller must close.
func load(ctx context.Context, cfg Config) (*loaded, error) {
	l := &loaded{}
	began := time.Now()
	if err := checkRanks(ctx, cfg); err != nil {
		return nil, err
	}
	dir, err := download(ctx, cfg)
	if err != nil {
		return nil, err
	}
	l.startup.Download = time.Since(began)

	if err := l.readFolder(dir, cfg); err != nil {
		return nil, err
	}
	began = time.Now()
	l.device, err = open.Device(DeviceOptionsFor(cfg, l.checkpoint))
	if err != nil {
		return nil, err
	}
	l.startup.KernelCompile = time.Since(began)

	if err := l.fillDevice(cfg); err != nil {
		_ = l.device.Close() // the first error says more
		return nil, err
	}
	// Parsing the tokenizer leaves garbage that a worker, which allocates little, would keep.
	debug.FreeOSMemory()
	return l, nil
}

// checkRanks refuses a size that the machine or the model rules out, before any weights are fetched.
func checkRanks(ctx context.Context, cfg Config) error {
	if cfg.Ranks() == 1 {
		return nil
	}
	if _, err := open.Find(cfg.DeviceOptions(backend.BF16)); err != nil {
		return err
	}
	source := hub.FromEnv(os.Getenv)
	source.NoWeights, source.Check = true, cfg.checkModel
	dir, err := hub.Resolve(ctx, source, cfg.Source())
	if err != nil {
		return err
	}
	return cfg.checkModel(dir)
}

// checkModel refuses a model whose config.json shows that this worker could not run it.
func (c Config) checkModel(dir string) error {
	return model.CheckTensorParallelSize(dir, c.ModelOptions(), c.Ranks())
}

func download(ctx context.Context, cfg Config) (string, error) {
	display := hub.NewDisplay(os.Stderr)
	defer display.Close()
	source := hub.FromEnv(os.Getenv)
	source.NoWeights, source.Progress = model.LoadFormat(cfg.LoadFormat) == model.Dummy, display
	source.Check = cfg.checkModel
	return hub.Resolve(ctx, source, cfg.Source())
}

// readFolder checks everything that needs no device.
func (l *loaded) readFolder(dir string, cfg Config) (err error) {
	l.checkpoint, err = model.Open(dir, cfg.ModelOptions())
	if err != nil {
		return err
	}
	l.hasAdapter = hub.HasAdapter(dir)
	if l.textFiles, err = text.ReadFiles(dir); err != nil {
		return err
	}
	if l.textFiles, err = cfg.Chat.Apply(l.textFiles); err != nil {
		return err
	}
	// Routers take the model's end tokens from this file.
	if l.textFiles[configFile], err = cfg.ModelOptions().Overrides.Apply(l.textFiles[configFile]); err != nil {
		return err
	}
	parsed, err := text.Load(l.textFiles)
	if err != nil {
		return fmt.Errorf("%s: %w", dir, err)
	}
	if parsed.Template != nil {
		l.templateErr = parsed.Template.Err()
	}
	l.grammars = grammar.NewCompiler(grammar.NewVocabulary(parsed.Tokenizer, l.checkpoint.Vocab, parsed.Generation.EOS))
	l.info = &batonv1.Model{
		Name:            cfg.ServedModelName,
		Source:          cfg.Source(),
		Architecture:    l.checkpoint.Architecture,
		VocabSize:       uint32(l.checkpoint.Vocab),
		ContextLength:   uint32(l.checkpoint.ContextLength),
		TextDigest:      text.Digest(l.textFiles),
		ToolCallParser:  cfg.ToolCallParser,
		ReasoningParser: cfg.ReasoningParser,
		Fingerprint: &batonv1.Fingerprint{
			Quantization: cmp.Or(l.checkpoint.Quantization, cfg.Quantization),
			Tokenizer:    parsed.TokenizerFingerprint,
			ChatTemplate: parsed.TemplateFingerprint,
		},
	}
	return nil
}

func (l *loaded) fillDevice(cfg Config) error {
	info := l.device.Info()
	l.plan = NewPlan(cfg, l.checkpoint, info.GPU != "")
	memory, err := l.device.FreeMemory()
	if err != nil {
		return err
	}
	need, err := l.plan.ModelBytes(info.Name, memory)
	if err != nil {
		return err
	}

	began := time.Now()
	if l.model, err = l.checkpoint.Load(l.device, l.plan.Limits); err != nil {
		return err
	}
	l.startup.Weights = time.Since(began)
	own := l.info.Fingerprint
	own.Weights = l.model.Fingerprint.Weights
	l.weights.Store(&discovery.Weights{Path: cfg.Source(), Digest: own.Weights})
	own.PositionEncoding = l.model.Fingerprint.PositionEncoding
	own.Architecture = l.model.Fingerprint.Architecture
	own.KvLayout = fmt.Sprintf("%s, pages of %d", cfg.kvType().Format(info), cfg.PageSize)
	if cfg.kvType() == backend.KVFP8 {
		fingerprint.MarkFP8KV(own)
	}

	began = time.Now()
	err = l.allocatePools(memory, need)
	l.startup.KVPool = time.Since(began)
	return err
}

func (l *loaded) allocatePools(memory, modelBytes int64) error {
	free, err := l.device.FreeMemory()
	if err != nil {
		return err
	}
	sizes, err := l.plan.PoolSizes(memory, modelBytes, free)
	if err != nil {
		return err
	}
	if err := l.allocateKV(sizes.Pages); err != nil || sizes.Slots == 0 {
		return err
	}
	return l.allocateState(sizes.Slots)
}

func (l *loaded) allocateKV(pages []int) error {
	l.kvBytes = l.plan.Bytes(pages)
	var pools []backend.KVPool
	for g, layout := range l.plan.Layouts {
		pool, err := l.device.NewKVPool(layout, pages[g])
		if err != nil {
			return err
		}
		pools = append(pools, pool)
		l.pools = append(l.pools, engine.Pool{KV: pool, Pages: pages[g]})
		l.info.KvBytesPerToken += uint64(layout.Layers * layout.PageBytes() / layout.PageSize)
	}
	return l.model.Attach(pools...)
}

func (l *loaded) allocateState(slots int) error {
	layout := l.plan.State
	pool, err := l.device.NewStatePool(layout, slots)
	if err != nil {
		return err
	}
	l.state = engine.State{Pool: pool, Slots: slots, SnapshotInterval: l.plan.cfg.MambaTrackInterval}
	l.info.StateBytes = uint64(layout.Layers * layout.SlotBytes())
	return l.model.AttachState(pool)
}

func (l *loaded) stateBytes() int64 { return l.plan.StateBytes(l.state.Slots) }

// largestBatch is the most sequences that can run at once. Those of a hybrid each need a slot of state.
func (l *loaded) largestBatch() int {
	if l.state.Slots == 0 {
		return l.plan.Limits.Sequences
	}
	return min(l.plan.Limits.Sequences, l.state.Slots)
}
