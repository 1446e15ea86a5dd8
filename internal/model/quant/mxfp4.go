package quant

// mxfp4Cols is how many columns share a scale.
const mxfp4Cols = 32

// parseMXFP4 reads the configuration of gpt-oss, which quantizes the experts and nothing else.
func parseMXFP4(text []byte) (*Config, error) {
	var keys struct {
		NotConverted []string `json:"modules_to_not_convert"`
	}
	if err := unmarshal(text, &keys); err != nil {
		return nil, err
	}
	s, err := fp4Scheme("quant_method", mxfp4Cols)
	return &Config{
		method:  "mxfp4",
		rules:   []rule{{containing([]string{"experts"}), s}},
		ignored: containing(keys.NotConverted),
	}, err
}
