package host

import (
	"math"
	"testing"
	"testing/fstest"
)

func TestLimitsOfEachCgroupLayout(t *testing.T) {
	const system = 8000 * 1024
	tests := []struct {
		name   string
		files  map[string]string
		cores  float64
		memory int64
	}{
		{"no cgroups", nil, math.Inf(1), system},
		{"v2 without limits", map[string]string{
			"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/cpu.max": "max 100000\n", "sys/fs/cgroup/memory.max": "max\n",
		}, math.Inf(1), system},
		{"v2, where the page cache is free", map[string]string{
			"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/cpu.max": "150000 100000\n",
			"sys/fs/cgroup/memory.max": "1000\n", "sys/fs/cgroup/memory.current": "900\n",
			"sys/fs/cgroup/memory.stat": "anon 300\ninactive_file 400\nactive_file 200\n",
		}, 1.5, 700},
		{"v2, where a parent is tighter", map[string]string{
			"proc/self/cgroup":              "0::/pod/app\n",
			"sys/fs/cgroup/pod/app/cpu.max": "400000 100000", "sys/fs/cgroup/pod/cpu.max": "100000 50000",
			"sys/fs/cgroup/pod/app/memory.max": "5000", "sys/fs/cgroup/pod/memory.high": "2000", "sys/fs/cgroup/pod/memory.current": "500",
		}, 2, 1500},
		{"v1, where a container sees only its own group", map[string]string{
			"proc/self/cgroup":                   "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n2:cpuset:/\n",
			"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "300000", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "4000", "sys/fs/cgroup/memory/memory.usage_in_bytes": "3000",
			"sys/fs/cgroup/memory/memory.stat": "inactive_file 1\ntotal_inactive_file 1000\n",
		}, 3, 2000},
		{"v1 without limits", map[string]string{
			"proc/self/cgroup":                   "4:memory:/\n3:cpu:/\n",
			"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712",
		}, math.Inf(1), system},
		{"over the limit", map[string]string{
			"proc/self/cgroup": "0::/", "sys/fs/cgroup/memory.max": "1000", "sys/fs/cgroup/memory.current": "1200",
		}, math.Inf(1), 0},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			root := fstest.MapFS{"proc/meminfo": {Data: []byte("MemFree: 1 kB\nMemAvailable:   8000 kB\n")}}
			for name, text := range test.files {
				root[name] = &fstest.MapFile{Data: []byte(text)}
			}
			if cores := cpuQuota(root); cores != test.cores {
				t.Errorf("quota of %v cores, want %v", cores, test.cores)
			}
			if memory, err := linuxMemory(root); err != nil || memory != test.memory {
				t.Errorf("%d bytes (%v), want %d", memory, err, test.memory)
			}
		})
	}
}

func TestThisMachineHasCoresAndMemory(t *testing.T) {
	if memory, err := AvailableMemory(); err != nil || memory <= 0 || Cores() < 1 {
		t.Fatalf("%d cores, %d bytes, %v", Cores(), memory, err)
	}
}
