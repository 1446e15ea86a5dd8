package scheduler

import "testing"

func withState(slots int) Config {
	config := pool(200)
	config.StateSlots, config.StepTokens = slots, 64
	return config
}

func TestAdmissionWaitsForASlotOfState(t *testing.T) {
	play(t, withState(2), `
		local a 4 2
		decode b 4 2 -> transfer 0:1
		local c 4 2
		step -> a[0:4]
		decode d 4 2 -> prealloc
		state c -> waiting for state
		step -> a[4:5]
		step -> c[0:4]
		remove b
		state d -> transfer 0:1`)
}

func TestSequencesGoBeforeSnapshots(t *testing.T) {
	play(t, withState(3), `
		local a 40 9
		local b 4 9
		local c 4 9
		step -> a[0:40] b[0:4] c[0:4]
		slots -> 3 used, 0 snapshots
		remove b
		remove c
		remove a
		slots -> 0 used, 1 snapshots
		local d 4 9
		local e 4 9
		local f 4 9
		step -> d[0:4] e[0:4] f[0:4]`)
}

func TestTheOnlySlotIsSnapshotAndStateInTurn(t *testing.T) {
	play(t, withState(1), `
		local a1 40 1
		step -> a1[0:40]
		local a2 60 1
		step -> a2[32:60]
		local a3 40 1
		step -> a3[0:40]`)
}

func TestOfflineWorkGivesUpItsStateAndResumesFromIt(t *testing.T) {
	play(t, withState(2), `
		offline local x 4 60
		offline local y 4 60
		30* step -> x[32:33] y[32:33]
		local a 4 1
		step -> a[0:4] x[33:34]
		state y -> retracted
		step -> x[34:35] y[0:16]`)
	play(t, withState(8), `
		offline decode x 4 2 -> transfer 0:1
		offline decode y 4 2 -> transfer 0:1
		offline decode z 4 2 -> prealloc
		decode a 4 2 -> transfer 0:1`)
}

func TestARetractedSequenceResumesFromItsOwnSlot(t *testing.T) {
	config := withState(4)
	config.MaxRunning = 1
	play(t, config, `
		offline local x 4 60
		34* step -> x[36:37]
		local a 4 1
		step -> a[0:4]
		step -> x[32:38]`)
}

func TestGuessesStayInTheBlockOfTheLastKnownToken(t *testing.T) {
	config := withState(4)
	config.MaxDraft = 4
	play(t, config, `
		local a 13 20
		step -> a[0:13]
		draft a 4
		launch -> a[13:16]
		finish 1
		step -> a[15:16]
		step -> a[16:21]`)
}

func TestASequenceThatOutgrowsShortRopeIsComputedAgainOnce(t *testing.T) {
	config := pool(100)
	config.LongAfter, config.MaxDraft, config.Pipelined = 12, 4, true
	s := play(t, config, `
		local a1 9 8
		step -> a1[0:9]
		draft a1 4
		launch -> a1[9:12]
		finish 1
		launch -> a1[11:12]
		launch -> nothing
		finish
		state a1 -> retracted
		draft a1 0
		step -> a1[0:13]
		3* step -> a1[15:16]
		decode a2 12 2 -> transfer 3:3
		commit a2
		step -> a2[12:13]`)
	if counters := s.Counters(); counters.RetractedSequences != 0 || counters.RecomputedTokens != 13+1 {
		t.Errorf("counted %+v", counters)
	}
}
