package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"
)

// router is a running process under test.
type router struct {
	name, url string
	pid       int
	client    *http.Client
}

// measure runs one round, in which every stream must get all of its tokens, and returns
// the tokens for each CPU second.
func (r *router) measure(ctx context.Context, o options) (float64, error) {
	before, err := cpuSeconds(r.pid)
	if err != nil {
		return 0, err
	}
	streams, ctx := errgroup.WithContext(ctx)
	for range o.streams {
		streams.Go(func() error {
			got, err := r.stream(ctx, o.tokens)
			if err == nil && got != o.tokens {
				err = fmt.Errorf("a stream had %d tokens in place of %d", got, o.tokens)
			}
			return err
		})
	}
	if err := streams.Wait(); err != nil {
		return 0, err
	}
	after, err := cpuSeconds(r.pid)
	return float64(o.streams*o.tokens) / (after - before), err
}

// stream asks for a chat, and counts the chunks that have content.
func (r *router) stream(ctx context.Context, tokens int) (int, error) {
	body := fmt.Sprintf(`{"model":"tiny","messages":[{"role":"user","content":"Tell me a story."}],"stream":true,"max_tokens":%d}`, tokens)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, r.url+"/v1/chat/completions", strings.NewReader(body))
	if err != nil {
		return 0, err
	}
	req.Header.Set("Content-Type", "application/json")
	// Lets net/http send it again if the router closed an idle connection between rounds.
	req.Header["Idempotency-Key"] = nil
	response, err := r.client.Do(req)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return 0, fmt.Errorf("status %s", response.Status)
	}
	count, lines := 0, bufio.NewScanner(response.Body)
	for lines.Scan() {
		if bytes.Contains(lines.Bytes(), []byte(`"content":`)) {
			count++
		}
	}
	return count, lines.Err()
}

// cpuSeconds is the user and system time of a process and all its threads.
func cpuSeconds(pid int) (float64, error) {
	const ticksPerSecond = 100 // USER_HZ
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0, err
	}
	var ticks float64
	for _, field := range strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))[11:13] {
		value, err := strconv.ParseFloat(field, 64)
		if err != nil {
			return 0, err
		}
		ticks += value
	}
	return ticks / ticksPerSecond, nil
}
