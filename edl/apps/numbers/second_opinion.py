from edl.apps.numbers.main_line import SecondOpinion
