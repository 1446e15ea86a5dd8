package up

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"os"

	"github.com/baton-serving/baton/internal/cluster/discovery"
)

// targetGroup is an entry in the files of Prometheus's file_sd_configs.
type targetGroup struct {
	Targets []string          `json:"targets"`
	Labels  map[string]string `json:"labels"`
}

// publishTargets keeps TargetsFile up to date until ctx ends. Workers have other ports after each start.
func (c *cluster) publishTargets(ctx context.Context) {
	for {
		members, changed := c.view.Snapshot()
		if err := c.writeTargets(members); err != nil {
			c.Log.Warn("Prometheus will not find new workers", "error", err)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

func (c *cluster) writeTargets(members []discovery.Member) error {
	groups := []targetGroup{}
	for _, member := range members {
		page, err := url.Parse(member.MetricsURL)
		name, isOurs := c.names.Load(member.PID)
		if err == nil && isOurs {
			groups = append(groups, targetGroup{[]string{page.Host}, map[string]string{"job": string(member.Role), "instance": name.(string)}})
		}
	}
	text, err := json.Marshal(groups)
	if err != nil {
		return err
	}
	// Prometheus reads the file at every change, and must not find it half written.
	draft := c.TargetsFile + ".new"
	if err = os.WriteFile(draft, text, 0o644); err == nil { //nolint:gosec // Prometheus runs as another user
		err = os.Rename(draft, c.TargetsFile)
	}
	if err != nil {
		return fmt.Errorf("--targets-file: %w", err)
	}
	return nil
}
