//go:build go1.27

package pgxguard_test

func init() {
	sqlScenarios = append(sqlScenarios, scenario{"sqlguard: the driver scans an array into a slice", oneSlot, func(r rig) {
		db, _ := r.open()
		var (
			ids  []int32
			name string
		)
		r.must(db.QueryRow("SELECT ARRAY[4, 5], 'x'").Scan(&ids, &name))
		r.equal([]any{ids, name}, "[[4 5] x]")
	}})
}
