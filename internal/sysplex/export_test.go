package sysplex

// StartOn is Start for a stand-in for the store.
var StartOn = (*Member).startOn
