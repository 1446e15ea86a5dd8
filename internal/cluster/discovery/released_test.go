package discovery

import "testing"

// A member's record and its farewell, as release 3e08e8c writes them under the secret "secret".
const (
	releasedKey      = "/baton/default/members/prefill-1"
	releasedRecord   = `{"format":1,"record":{"id":"prefill-1","role":"prefill","model":"m","address":"h:1","kv_address":"h:2","metrics_url":"http://h:3/metrics","host":"h","pid":4,"version":"v"},"signature":"YaUlmhpxAgOm7UrydBpiEUv6Jr90YcFj7YK5aTC5pNM="}`
	releasedFarewell = `{"format":1,"record":{"id":"prefill-1","role":"prefill","model":"m","address":"h:1","kv_address":"h:2","metrics_url":"http://h:3/metrics","host":"h","pid":4,"version":"v","left":true},"signature":"rtRo71X/WwX5Flio/Hncun0KTWL0VZFlQQl53GDei8I="}`
)

func TestReleasedRecordsKeepTheirBytes(t *testing.T) {
	r := newRegistry(t, Config{Endpoints: []string{"127.0.0.1:1"}}, "secret")
	m := Member{
		ID: "prefill-1", Role: Prefill, Model: "m", Address: "h:1", KVAddress: "h:2",
		MetricsURL: "http://h:3/metrics", Host: "h", PID: 4, Version: "v",
	}
	for value, rec := range map[string]record{releasedRecord: {Member: m}, releasedFarewell: {Member: m, Left: true}} {
		if got, err := r.encode(rec); err != nil || got != value {
			t.Errorf("the etcd record has changed (%v):\n got %s\nwant %s", err, got, value)
		}
		if got, err := r.decode(releasedKey, []byte(value)); err != nil || got != rec {
			t.Errorf("the released etcd record %s reads as %+v (%v)", value, got, err)
		}
	}
}
