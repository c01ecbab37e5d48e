import hpo


def test_a_search_whose_only_full_run_is_cut_off_at_the_end_of_the_budget_still_gets_a_result():
    def objective(x):
        for epoch in range(9):
            if epoch == 8 and not cut_off:
                cut_off.append(x)
                raise KeyboardInterrupt
            yield x

    space, cut_off = {"x": hpo.Float(0, 1)}, []
    study = hpo.Study(space, direction="minimize")
    for _ in range(3):
        hpo.tune(objective, space, direction="minimize", strategy="random", epochs=9, total_epochs=14, study=study)
    assert study.best.params["x"] == cut_off[0] and 14 < study.epochs_spent <= 14 + 9
