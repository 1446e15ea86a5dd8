package placement

// The place of each term in a fit's vectors. Nothing outside this file knows them.
const (
	prefillStepTerm = iota
	prefillTokenTerm
	prefillPairTerm
)

const (
	decodeStepTerm = iota
	decodeSequenceTerm
	decodeContextTerm
)

const (
	// Until a step has been measured anywhere, these seconds stand in. Nothing is refused on them.
	guessedPrefillToken = 1e-4
	guessedDecodeStep   = 1e-2
)

// prefillModel learns prefillCosts from the steps that have prompt tokens.
type prefillModel struct{ fit }

func newPrefillModel(shortMemory float64) prefillModel {
	return prefillModel{fit{
		mainTerm:    prefillTokenTerm,
		longMemory:  256,
		shortMemory: shortMemory,
		current:     vector{prefillTokenTerm: guessedPrefillToken},
	}}
}

func (m *prefillModel) learn(now float64, size prefillSize, seconds float64) {
	m.add(now, vector{prefillStepTerm: size.steps, prefillTokenTerm: size.tokens, prefillPairTerm: size.pairs}, seconds)
}

func (m *prefillModel) costs() prefillCosts        { return asPrefillCosts(&m.current) }
func (m *prefillModel) longRunCosts() prefillCosts { return asPrefillCosts(&m.longRun) }

func asPrefillCosts(v *vector) prefillCosts {
	return prefillCosts{step: v[prefillStepTerm], token: v[prefillTokenTerm], pair: v[prefillPairTerm]}
}

// decodeModel learns decodeCosts from the steps that have no prompt tokens.
type decodeModel struct{ fit }

func newDecodeModel() decodeModel {
	return decodeModel{fit{
		mainTerm:    decodeStepTerm,
		longMemory:  4096,
		shortMemory: 32,
		current:     vector{decodeStepTerm: guessedDecodeStep},
	}}
}

func (m *decodeModel) learn(now float64, batch decodeBatch, seconds float64) {
	m.add(now, vector{decodeStepTerm: 1, decodeSequenceTerm: batch.sequences, decodeContextTerm: batch.context}, seconds)
}

func (m *decodeModel) costs() decodeCosts        { return asDecodeCosts(&m.current) }
func (m *decodeModel) longRunCosts() decodeCosts { return asDecodeCosts(&m.longRun) }

func asDecodeCosts(v *vector) decodeCosts {
	return decodeCosts{step: v[decodeStepTerm], sequence: v[decodeSequenceTerm], context: v[decodeContextTerm]}
}
