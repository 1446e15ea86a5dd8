package api

import (
	"math"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"
)

const (
	// bytesPerToken is about right for English text and for code.
	bytesPerToken = 4
	// mediaTokens is the guess for an image, a sound or a video, whatever its size.
	mediaTokens = 512
	// mostLevels bounds how often a byte is scanned. What lies deeper counts as text.
	mostLevels = 6
)

// promptFields are in the order in which a prompt usually has them.
var promptFields = []string{
	"tools", "system", "instructions", "instruction", "messages", "image_data", "audio_data", "video_data", "prompt_embeds", "input_embeds",
	"prompt", "input", "text", "input_ids", "query", "queries", "text_1", "data_1", "documents", "items", "text_2", "data_2", "data",
}

// StandIns guesses the length of the prompt, and returns made-up token ids for at most so much
// of it. Prompts that start alike get ids that start alike, which is all that placement needs.
func (f *Forward) StandIns(most int) (tokens []int32, length int) {
	s := &standIns{most: most}
	for _, name := range promptFields {
		s.add(name, f.fields.values[name], 0)
	}
	if s.length == 0 {
		s.push(0)
	}
	return s.tokens, s.length
}

type standIns struct {
	tokens       []int32
	most, length int
}

func (s *standIns) add(name string, v value, level int) {
	switch {
	case v.isEmpty() || string(v) == "null":
	case isMedia(name):
		s.addMedia(name, v)
	case v.isString():
		s.addText(v[1 : len(v)-1])
	case name == "tools" || level == mostLevels: // a template writes them out as JSON
		s.addText(v)
	case v.isArray():
		for _, element := range v.elements() {
			s.add(name, element, level+1)
		}
	case v.isObject():
		for key, member := range v.members() {
			s.add(key, member, level+1)
		}
	default:
		s.push(xxh3.Hash(v))
	}
}

func isMedia(name string) bool {
	if slices.Contains([]string{"image", "input_audio", "file", "source"}, name) {
		return true
	}
	return strings.HasSuffix(name, "_url") || strings.HasSuffix(name, "_data") || strings.HasSuffix(name, "_embeds")
}

func (s *standIns) addMedia(name string, v value) {
	items := []value{v}
	if v.isArray() && strings.HasSuffix(name, "_data") { // SGLang lists them
		items = nil
		for i, element := range v.elements() {
			if items = append(items, element); i == maxSequences {
				break
			}
		}
	}
	for _, item := range items {
		hash := xxh3.Hash(item)
		for range mediaTokens {
			s.push(hash)
		}
	}
}

func (s *standIns) addText(text []byte) {
	for piece := range slices.Chunk(text, bytesPerToken) {
		s.push(xxh3.Hash(piece))
	}
}

func (s *standIns) push(hash uint64) {
	if s.length++; s.length <= s.most {
		s.tokens = append(s.tokens, int32(hash&math.MaxInt32))
	}
}
