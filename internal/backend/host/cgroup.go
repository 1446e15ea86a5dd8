package host

import (
	"errors"
	"io/fs"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
)

// cgroupDirs lists the directories whose limits for a controller may bind this
// process: its own cgroup and every ancestor, in either version of the hierarchy.
// A container often sees only the last of them, which is then its own.
func cgroupDirs(root fs.FS, controller string) []string {
	var dirs []string
	for line := range strings.Lines(read(root, "proc/self/cgroup")) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) != 3 {
			continue
		}
		mount := "sys/fs/cgroup"
		if fields[1] != "" {
			if !slices.Contains(strings.Split(fields[1], ","), controller) {
				continue
			}
			mount = path.Join(mount, controller)
		}
		for dir := path.Clean("/" + fields[2]); dir != "/"; dir = path.Dir(dir) {
			dirs = append(dirs, path.Join(mount, dir))
		}
		dirs = append(dirs, mount)
	}
	return dirs
}

// cpuQuota is the tightest quota in cores, or +Inf.
func cpuQuota(root fs.FS) float64 {
	cores := math.Inf(1)
	for _, dir := range cgroupDirs(root, "cpu") {
		quota, period, found := strings.Cut(read(root, dir+"/cpu.max"), " ")
		if !found {
			quota, period = read(root, dir+"/cpu.cfs_quota_us"), read(root, dir+"/cpu.cfs_period_us")
		}
		if q, p := number(quota), number(period); q > 0 && p > 0 {
			cores = min(cores, float64(q)/float64(p))
		}
	}
	return cores
}

// linuxMemory is the least of what the system has available and what each cgroup
// has left. A cgroup's page cache counts as free, since it is dropped on demand.
func linuxMemory(root fs.FS) (int64, error) {
	available := field(read(root, "proc/meminfo"), "MemAvailable:") * 1024
	if available <= 0 {
		return 0, errors.New("/proc/meminfo shows no available memory")
	}
	versions := []struct{ limit, usage, statPrefix string }{
		{"memory.max", "memory.current", ""},
		{"memory.high", "memory.current", ""},
		{"memory.limit_in_bytes", "memory.usage_in_bytes", "total_"},
	}
	for _, dir := range cgroupDirs(root, "memory") {
		stat := read(root, dir+"/memory.stat")
		for _, v := range versions {
			if limit := number(read(root, dir+"/"+v.limit)); limit > 0 {
				cache := field(stat, v.statPrefix+"inactive_file") + field(stat, v.statPrefix+"active_file")
				used := max(0, number(read(root, dir+"/"+v.usage))-cache)
				available = min(available, max(0, limit-used))
			}
		}
	}
	return available, nil
}

// read returns a file's text, or "" where there is no such file.
func read(root fs.FS, name string) string {
	data, _ := fs.ReadFile(root, name)
	return strings.TrimSpace(string(data))
}

// number returns 0 for anything but an integer, such as "max".
func number(text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0
	}
	return n
}

// field returns the number that follows name at the start of a line.
func field(text, name string) int64 {
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) >= 2 && words[0] == name {
			return number(words[1])
		}
	}
	return 0
}
