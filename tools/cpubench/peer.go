package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"

	"github.com/baton-serving/baton/internal/backend"
)

// peers lists the settings of llama.cpp to choose from. At 16 bits it may take
// whichever of its two formats is faster.
func (o *options) peers(w workload, vocab int) []contender {
	if o.LlamaBin == "" {
		return nil
	}
	formats := []string{"bf16", "f16"}
	if w.quantization == backend.QuantizeInt8 {
		formats = []string{"q8_0"}
	}
	var all []contender
	for _, format := range formats {
		for _, flash := range []string{"on", "off"} {
			name := fmt.Sprintf("%s, flash attention %s", format, flash)
			args := []string{"-m", filepath.Join(o.GGUF, format+".gguf"), "-fa", flash, "-t", strconv.Itoa(o.Threads)}
			switch {
			case w.http:
				all = append(all, o.llamaServer(name, args, w, vocab))
			case w.prompt > 0:
				for _, rows := range []string{"128", "512"} {
					all = append(all, &llamaBench{name + ", batches of " + rows, o.LlamaBin, append([]string{"-ub", rows}, args...)})
				}
			default:
				all = append(all, &llamaBench{name, o.LlamaBin, args})
			}
		}
	}
	return all
}

type llamaBench struct {
	name, folder string
	args         []string
}

func (l *llamaBench) String() string { return l.name }

func (l *llamaBench) measure(ctx context.Context, w workload) (float64, error) {
	args := append([]string{
		"-o", "json", "-r", "1", "-d", strconv.Itoa(w.context), "-p", strconv.Itoa(w.prompt), "-n", strconv.Itoa(w.generate),
	}, l.args...)
	output, err := exec.CommandContext(ctx, filepath.Join(l.folder, "llama-bench"), args...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return 0, fmt.Errorf("llama-bench: %w: %s", err, exit.Stderr)
	} else if err != nil {
		return 0, err
	}
	var results []struct {
		Rate float64 `json:"avg_ts"`
	}
	if json.Unmarshal(output, &results) != nil || len(results) != 1 || results[0].Rate <= 0 {
		return 0, fmt.Errorf("llama-bench printed no single result: %s", output)
	}
	return results[0].Rate, nil
}
