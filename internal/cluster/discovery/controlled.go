package discovery

import "slices"

// Controlled lists the models that are paused or have wanted weights, in order of name.
func (v *View) Controlled() []string {
	v.mu.Lock()
	defer v.mu.Unlock()
	var names []string
	for name, held := range v.controls {
		if held.Weights != nil || held.Pause != nil {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
