// Package tokenizer implements the BPE tokenizers that a tokenizer.json file describes.
package tokenizer

type Tokenizer struct{}
type Stream struct{}

func (t *Tokenizer) Encode(text string, addSpecial bool) []int32        { return nil }
func (t *Tokenizer) Decode(ids []int32, skipSpecial bool) string        { return "" }
func (t *Tokenizer) Size() int                                          { return 0 }
func (t *Tokenizer) Bytes(id int32) []byte                              { return nil }
func (t *Tokenizer) ID(token string) (int32, bool)                      { return 0, false }
func (t *Tokenizer) IsSpecial(id int32) bool                            { return false }
func (t *Tokenizer) NewStream(prompt []int32, skipSpecial bool) *Stream { return &Stream{} }
func (s *Stream) Append(dst []byte, id int32) []byte                    { return dst }
func (s *Stream) Flush(dst []byte) []byte                               { return dst }
