//go:build integration

package grammar

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"testing"
)

func TestRandomRepliesSatisfyAnIndependentValidator(t *testing.T) {
	validate := func(cases ...map[string]any) ([]byte, error) {
		var input bytes.Buffer
		for _, c := range cases {
			if err := json.NewEncoder(&input).Encode(c); err != nil {
				t.Fatal(err)
			}
		}
		script := exec.CommandContext(t.Context(), "python3", "../../tools/schemas/validate.py")
		script.Stdin = &input
		return script.CombinedOutput()
	}
	if out, _ := validate(map[string]any{"schema": json.RawMessage(AnyObject), "texts": []string{"1"}}); !bytes.Contains(out, []byte("is not of type")) {
		t.Fatalf("the validator did not object to a wrong value: %s", out)
	}
	var cases []map[string]any
	c := newTestCompiler()
	for _, schema := range testSchemas(t) {
		cases = append(cases, map[string]any{"schema": schema, "texts": replies(t, c, schema, 300)})
	}
	if out, err := validate(cases...); err != nil {
		t.Errorf("%v\n%.5000s", err, out)
	}
}
