package text

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/baton-serving/baton/internal/hf/tokenizer"
)

// tokenizerConfig is what tokenizer_config.json and special_tokens_map.json add.
type tokenizerConfig struct {
	namedTokens map[string]string // bos_token and its like
	extraTokens []tokenizer.AddedToken
	template    json.RawMessage
}

func (f folder) tokenizerConfig() (*tokenizerConfig, error) {
	var keys map[string]json.RawMessage
	var known struct {
		AddedTokens        map[string]tokenizer.AddedToken `json:"added_tokens_decoder"`
		SplitSpecialTokens bool                            `json:"split_special_tokens"`
		Template           json.RawMessage                 `json:"chat_template"`
	}
	for _, into := range []any{&keys, &known} {
		if err := f.decode(tokenizerConfigFile, into); err != nil {
			return nil, err
		}
	}
	if known.SplitSpecialTokens {
		return nil, fmt.Errorf("%s: split_special_tokens is not supported", tokenizerConfigFile)
	}
	c := &tokenizerConfig{namedTokens: map[string]string{}, template: known.Template}
	for _, key := range slices.Sorted(maps.Keys(known.AddedTokens)) {
		id, err := strconv.ParseUint(key, 10, 31)
		if err != nil {
			return nil, fmt.Errorf("%s: added_tokens_decoder: %q is not a token id", tokenizerConfigFile, key)
		}
		token := known.AddedTokens[key]
		token.ID = int32(id)
		c.extraTokens = append(c.extraTokens, token)
	}
	// Like transformers, trust the older file only beside a config of its own age.
	if known.AddedTokens == nil {
		if err := f.decode(specialTokensFile, &keys); err != nil {
			return nil, err
		}
	}
	c.addSpecialTokens(keys)
	return c, nil
}

// addSpecialTokens reads the tokens that have a name, and the lists of further ones, in
// the order in which transformers gives ids to those that are new.
func (c *tokenizerConfig) addSpecialTokens(keys map[string]json.RawMessage) {
	names := []string{"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}
	for _, name := range append(names, slices.Sorted(maps.Keys(keys))...) {
		if strings.HasSuffix(name, "_token") {
			c.addSpecialToken(name, keys[name])
		}
	}
	for _, key := range []string{"extra_special_tokens", "additional_special_tokens"} {
		var list []json.RawMessage
		var named map[string]json.RawMessage
		if json.Unmarshal(keys[key], &list) == nil {
			for _, raw := range list {
				c.addSpecialToken("", raw)
			}
		} else if json.Unmarshal(keys[key], &named) == nil {
			for _, name := range slices.Sorted(maps.Keys(named)) {
				c.addSpecialToken(name, named[name])
			}
		}
	}
}

// addSpecialToken takes a string or an object. Other values belong to settings whose
// names merely end alike, such as add_bos_token.
func (c *tokenizerConfig) addSpecialToken(name string, raw json.RawMessage) {
	var token tokenizer.AddedToken
	if json.Unmarshal(raw, &token.Content) != nil && json.Unmarshal(raw, &token) != nil || token.Content == "" {
		return
	}
	token.ID, token.Special = -1, true
	c.extraTokens = append(c.extraTokens, token)
	if name != "" {
		c.namedTokens[name] = token.Content
	}
}
