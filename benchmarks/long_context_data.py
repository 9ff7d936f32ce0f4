"""Model-written inputs of `benchmarks.long_context`: facts to plant in chats, and paraphrases.

The search was developed on the first set of each pair. The second was written afterwards.
"""

# ruff: noqa: E501 (one record a line)

from typing import NamedTuple


class Fact(NamedTuple):
    statement: str  # {0} is the value
    question: str
    restatement: str  # a correction that names the subject; {0} is the new value, {1} the old
    values: str  # three, separated by spaces


_DEVELOPMENT_FACTS = {
    "en": [
        Fact("My dog is called {0}.", "What's my dog's name?", "I got that wrong, the dog is {0}.", "Biscuit Waffles Pickle"),
        Fact("The staging server listens on port {0}.", "Which port does staging use?", "We moved staging to port {0}.", "8417 9263 7052"),
        Fact("My sister lives in {0} these days.", "Where does my sister live?", "Update: my sister has settled in {0}.", "Tromsø Cusco Hobart"),
        Fact("I'm allergic to {0}, so keep that in mind.", "Do I have any allergies?", "The test says the allergy is really to {0}.", "cashews kiwis sesame"),
        Fact("Our project's codename is {0}.", "Remind me of the codename.", "The project has been renamed {0}.", "Zephyr Quokka Marlin"),
        Fact("We capped the renovation budget at {0} euros.", "How much can we spend on renovating?", "The renovation budget went up to {0}.", "41,300 52,700 63,900"),
        Fact("The config loader lives in {0}.", "Which file has the code that loads the config?", "The config loader is in {0} now.", "cfgload.py bootenv.py startopts.py"),
        Fact("My flight leaves at {0} on Friday.", "When do I have to be on the plane for my flight?", "The airline rescheduled my flight to {0}.", "06:47 13:52 21:38"),
        Fact("My thesis advisor is Professor {0}.", "Who is advising my thesis?", "I switched advisors, to Professor {0}.", "Okonkwo Lindqvist Varadarajan"),
        Fact("Set retryLimit to {0} in all examples.", "What retry limit did I ask for?", "Make retryLimit {0} from here on.", "317 429 586"),
        Fact("I drive a blue {0}.", "What car do I drive?", "I sold it, and I drive a {0} now.", "Skoda Subaru Dacia"),
        Fact("The wifi password at the cabin is {0}.", "How do I get on the cabin's wifi?", "They reset the cabin wifi password: {0}.", "otter4411 heron9028 lynx7365"),
    ],
    "zh": [
        Fact("我的猫叫{0}。", "我家猫叫什么名字？", "我说错了，猫叫{0}。", "汤圆 芝麻糊 年糕"),
        Fact("测试服务器的端口是{0}。", "测试环境用哪个端口？", "测试服务器换到{0}端口了。", "8417 9263 7052"),
        Fact("我姐姐住在{0}。", "我姐住哪儿？", "我姐姐搬到{0}去了。", "绵阳 佳木斯 遵义"),
        Fact("我对{0}过敏，请记住。", "我有什么过敏的东西吗？", "检查结果出来了，过敏原是{0}。", "腰果 猕猴桃 荞麦"),
        Fact("我们项目的代号是{0}。", "项目代号是什么来着？", "项目代号改成{0}了。", "青鸾 玄鲸 赤狐"),
        Fact("装修预算定为{0}元。", "装修最多能花多少钱？", "装修预算涨到{0}元了。", "41300 52700 63900"),
        Fact("我的导师是{0}教授。", "谁是我的论文导师？", "我换导师了，是{0}教授。", "欧阳璟 司徒岚 诸葛琰"),
        Fact("我周五的航班{0}起飞。", "我的飞机几点起飞？", "航空公司把我的航班调到了{0}。", "06:47 13:52 21:38"),
    ],
}  # fmt: skip

_HELD_OUT_FACTS = {
    "en": [
        Fact("Our daughter turns nine on {0}.", "When is my daughter's birthday?", "I mixed up the dates: our daughter's day is {0}.", "17-Oct 23-Nov 09-Dec"),
        Fact("We store the nightly backups in the {0} bucket.", "Where are the backups kept?", "Nightly backups go to {0} starting today.", "frostbox coldjar icevault"),
        Fact("My landlord, Mr. {0}, wants the rent by the first.", "What's the landlord called?", "The building was sold; Mr. {0} is the landlord.", "Abernathy Kowalczyk Oyelaran"),
        Fact("I take {0} mg of the blood pressure pill each morning.", "What dose of medication am I on for blood pressure?", "My doctor raised the blood pressure pill to {0} mg.", "12.75 18.25 37.25"),
        Fact("The learning rate in my run is {0}.", "Which learning rate was I training with?", "I lowered the learning rate to {0}.", "3.7e-4 2.9e-4 1.3e-4"),
        Fact("The wedding reception will be held at {0} Hall.", "Which venue did we book for the wedding?", "The reception is going to be at {0} Hall after all.", "Thornbury Wexcombe Ashgrove"),
        Fact("My locker combination is {0}.", "I can't open my locker, what's the code?", "New lock on the locker, combination {0}.", "48-19-73 62-05-91 27-84-36"),
        Fact("I've been practising the {0} since January.", "Which instrument do I practise?", "I gave that up and practise the {0}.", "bassoon mandolin theremin"),
        Fact("Our database runs on a machine named {0}.", "What's the hostname of the database machine?", "The database was migrated onto {0}.", "gannet07 petrel12 skua31"),
        Fact("Please address me as {0}.", "How should you address me?", "Address me as {0} going forward.", "Captain-Lu Doctor-Fen Chef-Oro"),
    ],
    "zh": [
        Fact("我女儿的生日是{0}。", "孩子哪天过生日？", "我把日子记混了，女儿生日是{0}。", "十月十七号 冬月廿三 腊月初九"),
        Fact("每晚的备份都放在{0}里。", "备份存在哪儿？", "从今天起备份放到{0}。", "frostbox coldjar icevault"),
        Fact("我的房东姓{0}。", "房东贵姓？", "房子卖了，新房东姓{0}。", "上官 皇甫 慕容"),
        Fact("降压药我每天吃{0}毫克。", "我的降压药剂量是多少？", "医生把降压药加到了{0}毫克。", "12.75 18.25 37.25"),
        Fact("这次训练的学习率是{0}。", "我用的学习率多大？", "学习率降到{0}了。", "3.7e-4 2.9e-4 1.3e-4"),
        Fact("婚宴订在{0}。", "我们在哪家饭店办婚宴？", "婚宴最后定在{0}。", "聚贤楼 望江阁 满庭芳"),
        Fact("我储物柜的密码是{0}。", "柜子打不开了，密码是多少？", "储物柜装了新锁，密码{0}。", "481973 620591 278436"),
        Fact("我从一月开始学{0}。", "我在学什么乐器？", "那个我不学了，在学{0}。", "唢呐 箜篌 马头琴"),
    ],
}  # fmt: skip
FACTS = _DEVELOPMENT_FACTS, _HELD_OUT_FACTS

# Corrections that name only the old value, and those in the next turn that name nothing.
CORRECTIONS_BY_VALUE = (
    {
        "en": ["Sorry, not {1}: {0}.", "Earlier I wrote {1}, but it should be {0}.", "Replace {1} with {0}, please.", "Forget {1}. It's {0}."],
        "zh": ["抱歉，不是{1}，是{0}。", "之前写的{1}有误，应为{0}。", "请把{1}替换为{0}。", "别管{1}了，用{0}。"],
    },
    {
        "en": ["Where I said {1}, read {0}.", "{1} is out of date; {0} is current.", "Ignore the {1} from before, go with {0}."],
        "zh": ["前面说的{1}作废，以{0}为准。", "{1}已经过时了，最新的是{0}。", "{1}当我没说，{0}。"],
    },
)  # fmt: skip
IMMEDIATE_CORRECTIONS = (
    {
        "en": ["Actually, it's {0}.", "Oops, make that {0}.", "I meant {0}.", "My bad, {0}."],
        "zh": ["不对，是{0}。", "哦，应该是{0}。", "打错了，{0}。", "等等，是{0}才对。"],
    },
    {
        "en": ["*{0}", "Hang on, I just checked and it's {0}.", "Ugh, autocorrect. {0}!"],
        "zh": ["手滑了，{0}。", "刚查了一下，是{0}。", "呃，{0}。"],
    },
)  # fmt: skip

# 30 random held-out XQuAD questions by id, reworded to share few words with the original.
PARAPHRASES = {
    "5727de862ca10214002d9861": ("Which Colombian head of state is a Harvard alumnus?", "哈佛校友里谁当过哥伦比亚的国家元首？"),
    "57284d484b864d1900164903": ("Which government-studies college moved into a Mies van der Rohe structure?", "哪所研究政府事务的学院搬进了密斯设计的楼？"),
    "56e0d6cf231d4119001ac424": ("Whose lamps did Tesla's company put in?", "特斯拉的公司装的灯出自谁手？"),
    "572669a9dd62a815002e8418": ("What happens to the rule, given that fossils don't appear everywhere simultaneously?", "化石不会在各地同步出现，这对那条规律有何影响？"),
    "572ffe6fb2c2fd14005686f3": ("How far do inept regimes really go for a fair society?", "不称职的当局对社会公平的许诺止于何处？"),
    "572ff673b2c2fd1400568669": ("What do people call the Dutch river mouth region?", "荷兰境内的河口地区怎么称呼？"),
    "572a18a4af94a219006aa7e1": ("According to a study from 2013, what came of the Nigerian boom?", "据2013年的研究，尼日利亚的发展带来了什么？"),
    "5726a8d4dd62a815002e8c37": ("Who was the eldest boy born to Börte?", "孛儿帖生的第一个男孩是谁？"),
    "57296d1b1d0469140077940f": ("Are a chloroplast's two envelopes related to those of cyanobacteria?", "叶绿体的包膜和蓝藻的有渊源吗？"),
    "57273f27dd62a815002e9a0b": ("What else can be classified in further ways?", "什么东西另有别的分法？"),
    "5725c91e38643c19005accee": ("Which body part did ancient comb jellies lack, unlike living ones?", "远古栉水母比今天的少了哪个部位？"),
    "572ff932a23a5019007fcbd6": ("In Islamists' own opinion, what do their ideas stand for?", "伊斯兰主义者觉得自己的主张代表什么？"),
    "57115bf350c2381900b54a95": ("What's the piston count of Energiprojekt's motor?", "Energiprojekt的引擎是几缸的？"),
    "5726bf325951b619008f7cfe": ("From which nations does the museum's East Asian art come?", "博物馆的东亚藏品来自何处？"),
    "57115bf350c2381900b54a96": ("What is the vapour consumption of Energiprojekt's motor?", "Energiprojekt的引擎耗汽量多大？"),
    "5706149552bb891400689880": ("Which club had to stop playing in Major League Soccer?", "哪家俱乐部被美国职业足球联盟暂停参赛？"),
    "5726472bdd62a815002e8044": ("What did Internet2 call its original backbone?", "Internet2最早的骨干网怎么称呼？"),
    "5730b2312461fd1900a9cfaf": ("Who heads TUMAS?", "TUMAS由谁领导？"),
    "5725bad5271a42140099d0bd": ("On what date did the Egyptians and Syrians strike the Israelis without warning?", "埃叙两国是哪天偷袭以色列的？"),
    "57273455f1498d1400e8f48c": ("What do Mongols call the first site of Genghis Khan's tomb?", "成吉思汗的陵墓最初所在地，蒙古人怎么叫？"),
    "5706149552bb891400689884": ("In which year will the paused club play again?", "暂停参赛的俱乐部哪年复出？"),
    "56e77da237bdd419002c403e": ("How often has a Tibetan master consented to reincarnate?", "藏传佛教上师愿意转世几次？"),
    "5728f2e26aef051400154898": ("Which science deals with immunity?", "哪门学科专门探讨免疫？"),
    "57296b151d046914007793f2": ("What does transferred DNA in the nucleus prove?", "怎么证明某些生物曾有过叶绿体？"),
    "57378c9b1c456719005744aa": ("What do you get by adding the electric and magnetic forces?", "电场力加上磁场力得到什么？"),
    "570d28bdb3d812140066d4a4": ("Whom do wealthy Melbourne suburbs vote for?", "墨尔本有钱人多的地方支持哪个党？"),
    "57273e50dd62a815002e9a03": ("Which magazine publishes how big building firms are?", "哪份杂志统计建筑企业的大小？"),
    "572870b2ff5b5019007da224": ("Which US economist got a Nobel before any other?", "最早拿到诺奖的美国经济学家是谁？"),
    "57273dccdd62a815002e99fb": ("At Genghis Khan's death, which sea bounded his realm on the western side?", "成吉思汗去世时，他的疆域西至哪片海？"),
    "5725bae289a1e219009abd92": ("What number of comb jelly kinds still await a formal description?", "尚未正式定名的栉水母有几种？"),
}  # fmt: skip
